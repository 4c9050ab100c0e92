//! Measures Spinwire through its public API. `docs/benchmarks.md` describes the tests.

mod control;
mod failure;
mod idle;
mod info;
mod line;
mod loops;
mod measure;
mod meter;
mod options;
mod pattern;
mod placement;
mod plan;
mod report;
mod serve;
mod session;
mod side;
mod sweep;
mod tour;
mod workers;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::ArgMatches;
use clap::error::ErrorKind;

use crate::control::Control;
use crate::failure::Result;
use crate::plan::Plan;

fn main() -> ExitCode {
    let matches = options::command().get_matches();
    let out = &mut stdout();
    let outcome = match matches.subcommand() {
        Some(("info", matches)) => info::run(matches.get_flag("json"), out),
        Some(("run", matches)) => run(matches, out),
        Some(("sweep", matches)) => sweep(matches, out),
        Some(("serve", matches)) => serve::run(*required(matches, "address"), out),
        Some(("follow", matches)) => {
            let interface: &String = required(matches, "interface");
            return assist(|control| session::follow(control, interface));
        }
        Some(("idle", _)) => return assist(idle::run),
        _ => tour::run(out),
    };
    outcome.map_or_else(
        |failure| {
            eprintln!("spinwire-perf: {failure}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn required<'a, V: Clone + Send + Sync + 'static>(matches: &'a ArgMatches, name: &str) -> &'a V {
    matches.get_one(name).expect("the parser has checked that it is there")
}

/// Exits as the parser does for a wrong option.
fn refuse(reason: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{reason}\n")).exit()
}

fn plan(matches: &ArgMatches) -> Plan {
    options::plan(matches).unwrap_or_else(|reason| refuse(&reason))
}

fn run(matches: &ArgMatches, out: &mut impl Write) -> Result {
    let report = session::run(&plan(matches))?;
    let text =
        if matches.get_flag("json") { report.to_json().to_string() } else { report.to_string() };
    Ok(writeln!(out, "{text}")?)
}

fn sweep(matches: &ArgMatches, out: &mut impl Write) -> Result {
    let plan = plan(matches);
    let bound = |name, usual| matches.get_one(name).copied().unwrap_or(usual);
    let least = plan.test.least_size();
    let usual_most = if plan.test.is_topic() { 64 << 10 } else { 64 << 20 };
    let range = bound("from", 1).max(least)..=bound("to", usual_most);
    if range.is_empty() {
        refuse("--from must not be above --to");
    }
    let sizes = sweep::sizes(&plan, range)?;
    if matches.get_flag("list") {
        return sizes.iter().try_for_each(|size| Ok(writeln!(out, "{size}")?));
    }
    sweep::run(&plan, sizes, out)
}

/// Runs as another process's assistant, which leaves it to that process to report a failure.
fn assist(job: impl FnOnce(Control) -> Result) -> ExitCode {
    let Err(failure) = Control::inherited().and_then(job) else { return ExitCode::SUCCESS };
    let _ = Control::inherited().and_then(|mut control| control.send("error", failure));
    ExitCode::FAILURE
}
