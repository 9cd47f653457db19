//! Opens any PJRT plugin and checks it. It shares no code with Ferrule's plugins but the raw bindings.

mod checks;
mod kernels;
mod objects;
mod plugin;
mod supervisor;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::objects::{Client, NoDevice};
use crate::plugin::Api;

/// The status that test harnesses take for "skipped".
const NO_DEVICE: u8 = 77;

/// Opens a PJRT plugin, and runs three kernels on each of its devices.
///
/// Exits with 0 on success, 1 on failure, and 77 if the plugin loads but has no device here.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The plugin's shared library.
    #[arg(env = "PJRT_PLUGIN_PATH")]
    plugin: PathBuf,
    /// Run the whole conformance kit, each check in a process of its own.
    #[arg(long)]
    full: bool,
    /// Print the findings as JSON.
    #[arg(long, requires = "full")]
    json: bool,
    /// Run only these checks.
    #[arg(long, requires = "full", value_name = "CHECK", value_delimiter = ',', ignore_case = true,
          value_parser = PossibleValuesParser::new(checks::ALL.iter().map(|check| check.name)))]
    only: Vec<String>,
    /// The time limit of each check.
    #[arg(long, requires = "full", value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    /// Run one check in this process, as a debugger would want.
    #[arg(long, conflicts_with = "full", value_name = "CHECK", ignore_case = true, hide_possible_values = true,
          value_parser = PossibleValuesParser::new(checks::ALL.iter().map(|check| check.name)))]
    check: Option<String>,
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // Clap's own status for a mistake would be a fourth one.
        Err(error) => return u8::from(error.print().is_err() || error.use_stderr()).into(),
    };
    let outcome = match &arguments.check {
        Some(name) => supervisor::run_here(&arguments.plugin, name),
        None if arguments.full => {
            let limit = Duration::from_secs(arguments.timeout.into());
            supervisor::run_all(&arguments.plugin, &arguments.only, limit, arguments.json)
        }
        None => quick(&arguments.plugin).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if error.is::<NoDevice>() { NO_DEVICE.into() } else { ExitCode::FAILURE }
    })
}

fn quick(path: &Path) -> Result<()> {
    let api = Api::open(path)?;
    let (major, minor) = api.version();
    println!("plugin    {}\nAPI       {major}.{minor}", path.display());
    let (client, devices) = Client::create(api)?;
    let (name, version) = client.platform()?;
    println!("platform  {name} ({})", version.split_whitespace().collect::<Vec<_>>().join(" "));
    for device in &devices {
        println!("device {}  {}", device.id, device.kind);
        for (name, kernel) in kernels::ALL {
            let start = Instant::now();
            kernel(&client, device)
                .with_context(|| format!("the {name} kernel failed on device {}", device.id))?;
            println!("  ok  {name:<15} {:.1} ms", start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(())
}
