//! Runs each check in a child process with a time limit, so that a crash or a hang is a finding.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use wait_timeout::ChildExt;

use crate::NO_DEVICE;
use crate::checks::{self, Check, Skipped};
use crate::objects::NoDevice;

/// Starts the line in which a child gives its verdict, among whatever the plugin prints.
const MARK: &str = "ferrule-smoke verdict: ";
/// How much of a dead child's output to show.
const LAST_LINES: usize = 4;

/// The child's side.
pub fn run_here(plugin: &Path, name: &str) -> Result<ExitCode> {
    let check =
        checks::ALL.iter().find(|check| check.name.eq_ignore_ascii_case(name)).context("no such check")?;
    let (status, code, detail) = match check.run(plugin) {
        Ok(()) => ("pass", 0, String::new()),
        Err(error) if error.is::<Skipped>() => ("skip", 0, format!("{error:#}")),
        Err(error) if error.is::<NoDevice>() => ("no-device", NO_DEVICE, format!("{error:#}")),
        Err(error) => ("fail", 1, format!("{error:#}")),
    };
    println!("\n{MARK}{}", json!([status, detail]));
    Ok(code.into())
}

/// The status and the detail of one check.
fn supervise(plugin: &Path, check: &Check, limit: Duration) -> Result<(String, String)> {
    // A file, since a pipe would fill up, or be held open by the plugin's own children.
    let mut log = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut child = (Command::new(std::env::current_exe()?).args(["--check", check.name, "--"]).arg(plugin))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .spawn()
        .context("cannot start a check")?;
    let Some(exit) = child.wait_timeout(limit)? else {
        child.kill()?;
        child.wait()?;
        return Ok(("hang".into(), format!("no end after {} s", limit.as_secs())));
    };
    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output);
    let verdict = output
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str::<(String, String)>(line.strip_prefix(MARK)?).ok());
    // A verdict does not count if the process then died on its way out.
    let is_clean =
        |status: &str| exit.success() || (exit.code().is_some() && status != "pass" && status != "skip");
    Ok(verdict.filter(|(status, _)| is_clean(status)).unwrap_or_else(|| {
        let lines: Vec<_> =
            output.lines().filter(|line| !line.trim().is_empty() && !line.starts_with(MARK)).collect();
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        ("crash".into(), format!("the process ended with {exit}\n{}", last.join("\n")).trim_end().into())
    }))
}

/// The parent's side.
pub fn run_all(plugin: &Path, only: &[String], limit: Duration, as_json: bool) -> Result<ExitCode> {
    plugin.metadata().with_context(|| format!("cannot find {}", plugin.display()))?;
    let is_chosen =
        |check: &&Check| only.is_empty() || only.iter().any(|name| name.eq_ignore_ascii_case(check.name));
    let mut findings = Vec::new();
    let (mut passed, mut skipped, mut failed, mut has_device) = (0, 0, 0, true);
    for check in checks::ALL.iter().filter(is_chosen) {
        let start = Instant::now();
        let (status, detail) = supervise(plugin, check, limit)?;
        match status.as_str() {
            "pass" => passed += 1,
            "skip" => skipped += 1,
            "no-device" => has_device = false,
            _ => failed += 1,
        }
        if !as_json {
            let is_good = status == "pass" || status == "skip";
            let label = if is_good { status.clone() } else { status.to_uppercase() };
            println!("{label:<5} {:<15} {}", check.name, check.summary);
            detail.lines().for_each(|line| println!("{:24}{line}", ""));
        }
        let seconds = start.elapsed().as_millis() as f64 / 1e3;
        findings.push(json!({"name": check.name, "summary": check.summary, "status": status, "detail": detail, "seconds": seconds}));
        if !has_device {
            break;
        }
    }
    if as_json {
        let plugin = plugin.to_string_lossy();
        println!(
            "{:#}",
            json!({"plugin": plugin, "passed": passed, "skipped": skipped, "failed": failed, "checks": findings})
        );
    } else {
        println!("{passed} passed, {skipped} skipped, {failed} failed");
    }
    Ok(match (failed, has_device) {
        (0, true) => ExitCode::SUCCESS,
        (0, false) => NO_DEVICE.into(),
        _ => ExitCode::FAILURE,
    })
}
