//! Runs the entries that its arguments name, as `LOOP/BYTES/PEERS`, for `.ci/instructions`.
//!
//! One thread drives the senders and the receiver, over shared memory. For each entry the program
//! calls [`counted`] once, and prints the entry's name and how many messages that call moved.

mod active;
mod group;
mod tagged;

use group::Group;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Moves some messages, and says how many.
type Round = fn(&mut Group) -> Result<usize>;

const MESSAGES: usize = 4096;

fn round_of(name: &str) -> Result<Round> {
    Ok(match name {
        "idle" => active::idle_pass,
        "am-immediate" => active::immediate,
        "am-owned" => active::owned,
        "am-single" => active::single,
        "tag-test" => tagged::by_test,
        "tag-handler" => tagged::by_handler,
        "tag-source" => tagged::from_source,
        "tag-unexpected" => tagged::unexpected,
        "tag-scoped" => tagged::scoped,
        "tag-single" => tagged::single,
        _ => return Err(format!("there is no loop named {name:?}").into()),
    })
}

fn repeat(round: Round, group: &mut Group) -> Result<usize> {
    let mut messages = 0;
    while messages < MESSAGES {
        messages += round(group)?;
    }
    Ok(messages)
}

/// Callgrind is told to count from the start of this function to its end.
#[inline(never)]
fn counted(round: Round, group: &mut Group) -> Result<usize> {
    std::hint::black_box(repeat(round, group))
}

fn main() -> Result {
    for entry in std::env::args().skip(1) {
        let [name, bytes, peers] = entry.split('/').collect::<Vec<_>>()[..] else {
            return Err(format!("{entry:?} is not LOOP/BYTES/PEERS").into());
        };
        let (round, mut group) = (round_of(name)?, Group::new(bytes.parse()?, peers.parse()?)?);
        repeat(round, &mut group)?;
        println!("{entry} {}", counted(round, &mut group)?);
    }
    Ok(())
}
