//! From the kernels of a program to binaries and loaded functions, by a few modules that compile at once.

use std::thread;

use ferrule_pjrt::{Error, Result};
use rustc_hash::FxHashMap;

use crate::binaries::{Binaries, Module};
use crate::cache::{Cache, Key};
use crate::{Dialect, Driver, Properties, Source, generate};

/// Starting a compile costs about as much as three small kernels.
const LEAST_KERNELS: usize = 3;
const MOST_THREADS: usize = 32;
/// Vendors' compilers recurse deeply on long kernels.
const STACK_BYTES: usize = 64 << 20;

/// A vendor's compiler: from the text of a module to its binary.
pub(crate) type Compile<'a> = dyn Fn(&str) -> Result<Vec<u8>> + Send + Sync + 'a;

/// The text of a program's kernels. A kernel's number is its position.
pub(crate) struct Definitions<'a> {
    properties: &'a Properties,
    sources: &'a [Source],
    texts: Vec<String>,
}

/// About how long a kernel takes to compile, in the time for one byte of plain code.
fn cost(text: &str) -> usize {
    const UNROLLED_LOOP: usize = 1000;
    text.len() + UNROLLED_LOOP * text.matches("unroll").count()
}

pub(crate) fn name(number: usize) -> String {
    format!("kernel{number}")
}

/// The extension for a file of kernels.
pub(crate) fn extension(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Cuda => "cu",
        Dialect::Hip => "hip",
        Dialect::OpenCl => "cl",
    }
}

impl<'a> Definitions<'a> {
    pub fn new(properties: &'a Properties, sources: &'a [Source]) -> Self {
        let define = |(number, source)| generate::definition(&name(number), source, properties);
        let texts = sources.iter().enumerate().map(define).collect();
        Self { properties, sources, texts }
    }

    /// All of them as one module.
    pub fn listing(&self) -> String {
        generate::module(self.properties, &self.texts.concat())
    }

    /// It leaves out the kernel's number, which depends on what else the program needs on a device.
    fn key(&self, number: usize) -> Key {
        let definition = generate::definition("kernel", &self.sources[number], self.properties);
        Key::new(&self.properties.compiler, &generate::module(self.properties, &definition))
    }

    /// Divides some kernels among modules, and has `make` work on the text and the numbers of each.
    fn in_modules<T: Send>(
        &self,
        numbers: &[usize],
        make: &(dyn Fn(&str, &[usize]) -> Result<T> + Sync),
    ) -> Result<Vec<T>> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let count = numbers.len().div_ceil(LEAST_KERNELS).min(cores).min(MOST_THREADS);
        // The costliest kernel that is left goes to the thread that has least to do.
        let mut kernels: Vec<_> = numbers.iter().map(|&number| (cost(&self.texts[number]), number)).collect();
        kernels.sort_unstable();
        let mut shares = vec![(0, Vec::new()); count];
        for (cost, number) in kernels.into_iter().rev() {
            if let Some((total, share)) = shares.iter_mut().min_by_key(|(total, _)| *total) {
                *total += cost;
                share.push(number);
            }
        }
        let make_share = |first: usize| {
            let modules =
                shares[first].1.chunks(if self.properties.compiles_singly { 1 } else { usize::MAX });
            let text = |module: &[usize]| {
                generate::module(
                    self.properties,
                    &module.iter().map(|&at| &self.texts[at][..]).collect::<String>(),
                )
            };
            modules.map(|module| make(&text(module), module)).collect::<Result<Vec<_>>>()
        };
        thread::scope(|scope| {
            let make_share = &make_share;
            let start = |first| {
                thread::Builder::new()
                    .name("ferrule-compile".into())
                    .stack_size(STACK_BYTES)
                    .spawn_scoped(scope, move || make_share(first))
            };
            let (threads, mut made) = ((0..count).map(start).collect::<Vec<_>>(), Vec::new());
            for thread in threads {
                let thread = thread
                    .map_err(|error| Error::resource_exhausted(format!("cannot start a compile: {error}")))?;
                made.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(made)
        })
    }

    /// Shows `accept` a module's binary from the cache, or else a new one.
    fn with_binary<T>(
        &self,
        text: &str,
        compile: &Compile<'_>,
        cache: &Cache,
        accept: impl Fn(Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        let key = Key::new(&self.properties.compiler, text);
        if let Some(accepted) = cache.get(key).and_then(|binary| accept(binary).ok()) {
            log::debug!("a module came from the cache");
            return Ok(accepted);
        }
        let binary = compile(text)?;
        cache.put(key, &binary);
        accept(binary)
    }
}

/// Compiles every kernel, for a device to load later.
pub(crate) fn binaries(
    definitions: &Definitions<'_>,
    compile: &Compile<'_>,
    cache: &Cache,
) -> Result<Binaries> {
    let numbers: Vec<_> = (0..definitions.texts.len()).collect();
    let modules = definitions.in_modules(&numbers, &|text, numbers| {
        let kernels = numbers.iter().map(|&number| (definitions.key(number), number)).collect();
        Ok(Module { kernels, binary: definitions.with_binary(text, compile, cache, Ok)? })
    })?;
    Ok(Binaries { compiler: definitions.properties.compiler.clone(), modules })
}

/// Gives a function for each source, and all of their text as one module. It compiles those that `binaries` lacks.
pub(crate) fn functions<D: Driver>(
    driver: &D,
    cache: &Cache,
    binaries: &Binaries,
    sources: &[Source],
) -> Result<(Vec<D::Function>, String)> {
    let definitions = Definitions::new(driver.properties(), sources);
    let mut functions = precompiled(driver, binaries, &definitions);
    let missing: Vec<_> = (0..sources.len()).filter(|&number| functions[number].is_none()).collect();
    let loaded = definitions.in_modules(&missing, &|text, numbers| {
        let own = definitions.with_binary(text, &|text| driver.compile(text), cache, |binary| {
            // SAFETY: the binary is whole, since it comes from the compiler, or from the cache, which checks its sum.
            unsafe { load(driver, &binary, numbers) }
        })?;
        Ok(numbers.iter().copied().zip(own).collect::<Vec<_>>())
    })?;
    loaded.into_iter().flatten().for_each(|(number, function)| functions[number] = Some(function));
    let functions: Vec<_> = functions.into_iter().flatten().collect();
    for (function, source) in functions.iter().zip(sources).filter(|(_, source)| source.grid.shared_bytes > 0)
    {
        driver.allow_shared(function, source.grid.shared_bytes)?;
    }
    Ok((functions, definitions.listing()))
}

/// For each kernel, its function if `binaries` has one.
fn precompiled<D: Driver>(
    driver: &D,
    binaries: &Binaries,
    definitions: &Definitions<'_>,
) -> Vec<Option<D::Function>> {
    let mut functions: Vec<_> = definitions.texts.iter().map(|_| None).collect();
    if binaries.modules.is_empty() {
        return functions;
    }
    let wanted: FxHashMap<_, _> =
        (0..functions.len()).map(|number| (definitions.key(number), number)).collect();
    for Module { kernels, binary } in &binaries.modules {
        let (numbers, stored): (Vec<usize>, Vec<usize>) =
            kernels.iter().filter_map(|(key, stored)| Some((*wanted.get(key)?, *stored))).unzip();
        // SAFETY: the binary is whole, since a serialized executable has a checksum.
        match (!numbers.is_empty()).then(|| unsafe { load(driver, binary, &stored) }) {
            Some(Ok(own)) => {
                numbers.into_iter().zip(own).for_each(|(at, function)| functions[at] = Some(function))
            }
            Some(Err(error)) => log::warn!("some of the executable's kernels are compiled again: {error}"),
            None => {}
        }
    }
    log::info!(
        "{} of {} kernels came with the executable",
        functions.iter().flatten().count(),
        functions.len()
    );
    functions
}

/// # Safety
/// As for [`Driver::load`].
unsafe fn load<D: Driver>(driver: &D, binary: &[u8], numbers: &[usize]) -> Result<Vec<D::Function>> {
    let names: Vec<_> = numbers.iter().map(|&number| name(number)).collect();
    // SAFETY: the caller's.
    unsafe { driver.load(binary, &names.iter().map(String::as_str).collect::<Vec<_>>()) }
}
