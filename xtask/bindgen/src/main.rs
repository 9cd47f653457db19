//! Usage: `ferrule-bindgen INCLUDE_DIR CRATE_DIR`, where the first holds `xla/pjrt/c/pjrt_c_api.h`.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

const NOTICE: &str = "// Written by `cargo xtask bindings`. Do not edit.\n\n";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [include, package] = &arguments[..] else {
        return Err("usage: ferrule-bindgen INCLUDE_DIR CRATE_DIR".into());
    };
    let bindings = bindgen::builder()
        .header(package.join("wrapper.h").to_string_lossy())
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_item("PJRT_.*")
        .blocklist_type("_bindgen_ty_[0-9]+")
        .use_core()
        .derive_debug(false)
        .generate_comments(false)
        .layout_tests(false)
        .prepend_enum_name(false)
        .disable_header_comment()
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()?
        .to_string();
    fs::write(package.join("src/generated/structs.rs"), format!("{NOTICE}{}", struct_list(&bindings)?))?;
    fs::write(package.join("src/generated/bindings.rs"), format!("{NOTICE}{bindings}"))?;
    Ok(())
}

/// One `c_struct!` line for each struct that has fields, naming them in order.
fn struct_list(bindings: &str) -> Result<String, std::fmt::Error> {
    let mut list = String::new();
    for definition in bindings.split("pub struct ").skip(1) {
        let Some((name, rest)) = definition.split_once(" {\n") else { continue };
        let fields: Vec<&str> = (rest.lines().take_while(|line| *line != "}"))
            .filter_map(|line| Some(line.strip_prefix("    pub ")?.split_once(':')?.0))
            .collect();
        if !fields.is_empty() {
            writeln!(list, "c_struct!({name}: {});", fields.join(" "))?;
        }
    }
    Ok(list)
}
