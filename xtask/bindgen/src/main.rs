//! Usage: `ferrule-bindgen HEADER OUT_DIR INCLUDE_DIR...`

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

const NOTICE: &str = "// Written by `cargo xtask bindings`. Do not edit.\n\n";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [header, out, includes @ ..] = &arguments[..] else {
        return Err("usage: ferrule-bindgen HEADER OUT_DIR INCLUDE_DIR...".into());
    };
    let bindings = bindgen::builder()
        .header(header.to_string_lossy())
        .clang_args(includes.iter().map(|include| format!("-I{}", include.display())))
        .allowlist_item("(PJRT|PLUGIN|XLA_FFI)_.*")
        .blocklist_function(".*")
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
    fs::write(out.join("structs.rs"), format!("{NOTICE}{}", struct_list(&bindings)?))?;
    fs::write(out.join("bindings.rs"), format!("{NOTICE}{bindings}"))?;
    Ok(())
}

/// A `c_structs!` call with a line for each struct that has fields, naming them in order.
fn struct_list(bindings: &str) -> Result<String, std::fmt::Error> {
    let mut list = String::from("c_structs! {\n");
    for definition in bindings.split("pub struct ").skip(1) {
        let Some((name, rest)) = definition.split_once(" {\n") else { continue };
        let fields: Vec<&str> = (rest.lines().take_while(|line| *line != "}"))
            .filter_map(|line| Some(line.strip_prefix("    pub ")?.split_once(':')?.0))
            .collect();
        if !fields.is_empty() {
            writeln!(list, "    {name}: {};", fields.join(" "))?;
        }
    }
    Ok(list + "}\n")
}
