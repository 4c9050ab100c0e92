//! Shows the counters of running or stopped workers. `docs/monitoring.md` describes them.

mod block;
mod process;
mod prometheus;
mod screen;

use std::io::{self, ErrorKind, IsTerminal, Write, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::{Value, json};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

fn command() -> Command {
    let flag = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    Command::new("spinwire-stat")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Shows the workers of a process. Without one, it lists the processes that have any.")
        .arg(Arg::new("pid").value_name("PID").value_parser(value_parser!(u32)))
        .arg(flag("watch", "Refresh each second, with rates, until interrupted"))
        .arg(flag("json", "Print one JSON object"))
        .arg(flag("prometheus", "Print metrics as text").conflicts_with_all(["json", "watch"]))
}

fn main() -> ExitCode {
    match run(&command().get_matches()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            eprintln!("spinwire-stat: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(matches: &ArgMatches) -> io::Result<()> {
    let (pid, watches) = (matches.get_one::<u32>("pid").copied(), matches.get_flag("watch"));
    let mut earlier: Option<(Instant, Value)> = None;
    loop {
        let mut processes = match pid {
            Some(pid) => vec![process::read(pid)?],
            None => process::read_all()?,
        };
        let text = match pid {
            _ if matches.get_flag("prometheus") => prometheus::metrics(&processes),
            Some(_) if matches.get_flag("json") => format!("{}\n", processes[0]),
            None if matches.get_flag("json") => format!("{}\n", json!({ "processes": processes })),
            None => screen::list(&processes),
            Some(_) => {
                let since = earlier.as_ref().map(|(time, process)| (time.elapsed(), process));
                screen::process(&processes[0], since)
            }
        };
        if watches && stdout().is_terminal() && !matches.get_flag("json") {
            write!(stdout(), "\x1b[H\x1b[2J{}", screen::fit(&text))?;
        } else {
            write!(stdout(), "{text}")?;
        }
        if !watches {
            return Ok(());
        }
        earlier = processes.pop().map(|process| (Instant::now(), process));
        std::thread::sleep(WATCH_INTERVAL);
    }
}
