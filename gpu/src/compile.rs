//! From the kernels of a program to loaded functions, by a few modules that compile at once.

use std::thread;

use ferrule_pjrt::{Error, Result};

use crate::cache::{Cache, Key};
use crate::{Driver, Source, generate};

/// Starting a compile costs about as much as three small kernels.
const LEAST_KERNELS: usize = 3;
const MOST_MODULES: usize = 32;
/// Vendors' compilers recurse deeply on long kernels.
const STACK_BYTES: usize = 64 << 20;

/// Gives a function for each source, and all of their text as one module.
pub(crate) fn functions<D: Driver>(
    driver: &D,
    cache: &Cache,
    sources: &[Source],
) -> Result<(Vec<D::Function>, String)> {
    let properties = driver.properties();
    let prelude = generate::prelude(properties.dialect);
    let names: Vec<_> = (0..sources.len()).map(|number| format!("kernel{number}")).collect();
    let define = |(name, source): (&String, _)| generate::definition(name, source, properties);
    let definitions: Vec<_> = names.iter().zip(sources).map(define).collect();

    let cores = thread::available_parallelism().map_or(1, usize::from);
    let count = sources.len().div_ceil(LEAST_KERNELS).min(cores).min(MOST_MODULES);
    // Dealing the kernels out in turn evens out a program's runs of large and small ones.
    let module = |first: usize| {
        let share = || (first..sources.len()).step_by(count);
        let text: String =
            [&prelude].into_iter().chain(share().map(|at| &definitions[at])).map(String::as_str).collect();
        load(driver, cache, &text, &share().map(|at| names[at].as_str()).collect::<Vec<_>>())
    };
    let mut modules = thread::scope(|scope| {
        let module = &module;
        let start = |first| {
            thread::Builder::new()
                .name("ferrule-compile".into())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, move || module(first))
        };
        let threads: Vec<_> = (0..count).map(start).collect();
        let finish = |thread: std::io::Result<thread::ScopedJoinHandle<'_, Result<Vec<_>>>>| {
            let thread = thread
                .map_err(|error| Error::resource_exhausted(format!("cannot start a compile: {error}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(Vec::into_iter)
        };
        threads.into_iter().map(finish).collect::<Result<Vec<_>>>()
    })?;
    let functions = (0..sources.len()).filter_map(|at| modules[at % count].next()).collect();
    Ok((functions, prelude + &definitions.concat()))
}

fn load<D: Driver>(driver: &D, cache: &Cache, text: &str, names: &[&str]) -> Result<Vec<D::Function>> {
    let key = Key::new(&driver.properties().compiler, text);
    if let Some(functions) = cache.get(key).and_then(|binary| driver.load(&binary, names).ok()) {
        log::debug!("{} kernels came from the cache", names.len());
        return Ok(functions);
    }
    let binary = driver.compile(text)?;
    cache.put(key, &binary);
    driver.load(&binary, names)
}
