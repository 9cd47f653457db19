//! The harness on a sound plugin, the example, and on that plugin with faults planted in it.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

/// Cargo builds the plugins, as dependencies of this test, into its folder.
fn plugin(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(format!("libferrule_{name}.so"))
}

fn smoke() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule-smoke"));
    command.env_remove("PJRT_PLUGIN_PATH");
    command
}

fn with_fault(fault: &str, options: &[&str]) -> Output {
    let mut command = smoke();
    command.env("SOUND_PLUGIN", plugin("example")).env("FAULT", fault).args(options).arg(plugin("faulty"));
    command.output().unwrap()
}

#[track_caller]
fn assert_ends(output: Output, status: i32, words: &str) {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(status) && text.contains(words), "{}:\n{text}", output.status);
}

#[test]
fn the_status_tells_success_from_failure_and_from_no_device() {
    assert_ends(smoke().env("PJRT_PLUGIN_PATH", plugin("example")).output().unwrap(), 0, "ferrule_example");
    assert_ends(with_fault("kernels", &[]), 1, "the elementwise kernel failed on device 0");
    assert_ends(with_fault("no device", &[]), 77, "no device here");
    assert_ends(with_fault("no device", &["--full"]), 77, "no device here");
    assert_ends(smoke().arg("missing.so").output().unwrap(), 1, "cannot find missing.so");
    assert_ends(smoke().arg("Cargo.toml").output().unwrap(), 1, "cannot open");
    assert_ends(smoke().output().unwrap(), 1, "<PLUGIN>");
}

#[test]
fn each_check_passes_on_the_example_and_fails_on_its_fault() {
    let checks = |output: &Output| {
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        report["checks"].as_array().unwrap().clone()
    };
    let sound = smoke().args(["--full", "--json", "--timeout=600"]).arg(plugin("example")).output().unwrap();
    assert!(checks(&sound).len() >= 22);
    for check in checks(&sound) {
        assert_eq!(check["status"], "pass", "{check}");
        let name = check["name"].as_str().unwrap();
        let (verdict, timeout) = match name {
            "required" => ("crash", "600"),
            "in-flight" => ("hang", "1"),
            _ => ("fail", "600"),
        };
        let faulty = with_fault(name, &["--full", "--json", "--only", name, "--timeout", timeout]);
        let finding = &checks(&faulty)[0];
        assert!(finding["status"] == verdict && faulty.status.code() == Some(1), "{finding}");
    }
    assert!(sound.status.success());
}
