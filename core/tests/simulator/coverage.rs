//! Counts the rare paths that runs have reached, since a path that none reaches is not tested.

use std::collections::BTreeMap;

use crate::random::singleton;

type Path = (&'static str, &'static str);
/// By the addresses of the names, which are quicker to compare than their text.
type Counts = BTreeMap<(usize, usize), (Path, u64)>;

singleton!(Counts);

/// Each subject, and those of its details that a thousand seeds reach many times.
const USUAL: &[(&str, &str)] = &[
    ("arbiter", "remove, next group, reschedule, deschedule, stop"),
    ("end of close", "flushing, flushed, sent"),
    ("event", "connected, writable, stalled, closed, lost, timeout"),
    ("event", "rejected, unreachable, wrong worker, peer full"),
    ("failure awaiting", "nothing, match, receiver, data, word"),
    ("failure in phase", "message, fragments, rendezvous data, rendezvous read, clear to send"),
    ("failure in phase", "put, notify, get, atomic, fence, flush"),
    ("failure in state", "connecting, awaiting welcome, awaiting verdict, awaiting ready, open"),
    ("frame", "hello, reject, welcome, ready, close, tagged, active, announce, fragment"),
    ("frame", "clear to send, write request, credit request, flush request, flush ack"),
    ("frame", "data, done, grant, put, put notification, get, atomic"),
    ("frame", "attach, attached, detach request, detached"),
    ("frame", "lane offer, join, joined, lane end"),
    ("frame", "read piece, write piece, piece data, piece done"),
    ("lane", "ended, passed over, stalled, piece fell back to frames"),
    ("host", "asleep, out of memory"),
    ("panic", "handler, scope"),
    ("refusal", "link, transport"),
    ("remote", "fell back to frames"),
    ("rendezvous", "fell back to frames"),
    ("revocation", "busy"),
    ("scope", "forced a close"),
    ("stall", "credit, grant, store grew, reply slots, gathered reply"),
    ("stall", "attaching, fence, frames before a fence, notification, room on a lane"),
    ("wireup", "retry, crossed and kept, crossed and yielded"),
    ("wireup", "silent caller dropped, silent caller expired"),
];

/// Those that a thousand seeds may miss by chance, and a hundred thousand may not.
const RAREST: &[(&str, &str)] = &[
    ("failure", "peer is writing, region is filling"),
    ("failure in phase", "passive, rendezvous write, abort"),
    ("failure in state", "sending ready"),
    ("frame", "abort"),
    ("stall", "reads in flight"),
];

pub fn count(subject: &'static str, detail: &'static str) {
    let key = (detail.as_ptr().addr(), subject.as_ptr().addr());
    with(|counts| counts.entry(key).or_insert(((subject, detail), 0)).1 += 1);
}

/// What this thread has counted since the last call.
pub fn take() -> BTreeMap<Path, u64> {
    let mut totals = BTreeMap::new();
    for (path, count) in with(std::mem::take).into_values() {
        *totals.entry(path).or_default() += count;
    }
    totals
}

/// The paths that so many seeds should have reached, and have not.
pub fn missing(totals: &BTreeMap<Path, u64>, seeds: u64) -> Vec<Path> {
    let required = [(1000, USUAL), (100_000, RAREST)]
        .into_iter()
        .flat_map(|(least, paths)| if seeds >= least { paths } else { &[] })
        .flat_map(|&(subject, details)| details.split(", ").map(move |detail| (subject, detail)));
    required.filter(|path| !totals.contains_key(path)).collect()
}
