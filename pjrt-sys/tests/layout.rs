//! Has a C compiler confirm, from the header, each size, alignment and offset of the bindings.

use std::alloc::Layout;
use std::fmt::Write;
use std::mem::offset_of;
use std::path::Path;
use std::{env, fs};

use ferrule_pjrt_sys as sys;

/// C expressions, each with its value in Rust.
type Facts = Vec<(String, usize)>;

fn add_struct(facts: &mut Facts, name: &str, layout: Layout, offsets: &[(&str, usize)]) {
    facts.push((format!("sizeof({name})"), layout.size()));
    facts.push((format!("_Alignof({name})"), layout.align()));
    // An anonymous union has no name in C; bindgen ends a name that Rust reserves with `_`.
    for (field, offset) in offsets.iter().filter(|(field, _)| !field.starts_with("__bindgen")) {
        facts.push((format!("offsetof({name}, {})", field.trim_end_matches('_')), *offset));
    }
}

macro_rules! c_structs {
    ($($name:ident: $($field:ident)*;)*) => {
        fn facts() -> Facts {
            let mut facts = vec![("PJRT_API_MINOR".to_owned(), sys::PJRT_API_MINOR as usize)];
            $(let offsets = [$((stringify!($field), offset_of!(sys::$name, $field))),*];
            add_struct(&mut facts, stringify!($name), Layout::new::<sys::$name>(), &offsets);)*
            facts
        }
    };
}

include!("../src/generated/structs.rs");

fn compiles(facts: &Facts, shows_errors: bool) -> Result<(), cc::Error> {
    let include = env::var_os("PJRT_INCLUDE_DIR").expect("PJRT_INCLUDE_DIR names the header's folder");
    let mut source = String::from("#include \"wrapper.h\"\n");
    for (expression, value) in facts {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression} is {value} in Rust\");")
            .unwrap();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::write(folder.join("layout.c"), source).unwrap();
    let triple = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let mut build = cc::Build::new();
    build.target(&triple).host(&triple).opt_level(0).debug(false).out_dir(folder).cargo_metadata(false);
    build.include(include).include(env!("CARGO_MANIFEST_DIR")).file(folder.join("layout.c"));
    build.cargo_warnings(shows_errors).try_compile_intermediates().map(drop)
}

#[test]
#[ignore = "needs the header; `cargo xtask bindings` fetches it and runs this"]
fn a_c_compiler_lays_the_structs_out_alike() {
    let mut facts = facts();
    assert!(facts.len() > 1000);
    compiles(&facts, true).unwrap();
    facts[500].1 += 1;
    assert!(compiles(&facts, false).is_err(), "a wrong offset went unnoticed");
}
