//! A feed handler, a strategy and an order gateway, each in a process of its own.
//!
//! Start them in any order, in three terminals. Kill any of them and start it again: the others
//! carry on. Stop the gateway with Ctrl-Z, and the strategy reports it within a second; `spinwire-stat` shows
//! what waits for it.
//!
//! ```text
//! cargo run --example trading feed
//! cargo run --example trading strategy
//! cargo run --example trading gateway
//! ```
//!
//! A second argument names the market, so that several can run on one host.

mod feed;
mod gateway;
mod messages;
mod service;
mod strategy;

use std::error::Error;
use std::time::Duration;

use spinwire::Worker;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    run(&arguments.next().unwrap_or_default(), &arguments.next().unwrap_or("market".into()))
}

/// Plays one role until the process is killed.
pub fn run(role: &str, market: &str) -> Result<(), Box<dyn Error>> {
    // The name of a topic or a listener outlives its process, which is how a restarted one is found again.
    let quotes = format!("{market}-quotes").parse()?;
    let orders = format!("{market}-orders").parse()?;
    // With a core of its own, a process would leave out `may_sleep`, and `wait` would spin.
    let worker = Worker::builder()
        .may_sleep(true)
        .heartbeat_timeout(Some(Duration::from_secs(1)))
        .build()?;
    match role {
        "feed" => Ok(feed::run(worker, quotes)?),
        "strategy" => Ok(strategy::run(worker, quotes, orders)?),
        "gateway" => Ok(gateway::run(worker, orders)?),
        _ => Err("usage: trading feed|strategy|gateway [MARKET]".into()),
    }
}
