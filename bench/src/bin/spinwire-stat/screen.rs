//! Tables for a terminal of 80 columns.

use std::cmp::Reverse;
use std::time::Duration;

use serde_json::Value;

use crate::block::each;

const COLUMNS: usize = 80;

/// An earlier reading of the same thing, and how long ago it was taken.
type Earlier<'a> = Option<(Duration, &'a Value)>;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// At most five characters.
fn count(number: u64) -> String {
    let mut scaled = number as f64;
    for prefix in ["k", "M", "G", "T", "P", "E"].into_iter().filter(|_| number >= 100_000) {
        scaled /= 1000.0;
        if scaled < 999.5 {
            return format!("{scaled:.*}{prefix}", usize::from(scaled < 99.95));
        }
    }
    number.to_string()
}

fn age(seconds: &Value) -> String {
    match seconds.as_f64() {
        None => "never".into(),
        Some(seconds @ ..0.9995) => format!("{:.0}ms", seconds * 1e3),
        Some(seconds @ ..99.95) => format!("{seconds:.1}s"),
        Some(seconds @ ..6e3) => format!("{:.0}min", seconds / 60.0),
        Some(seconds) => format!("{:.0}h", seconds / 3600.0),
    }
}

/// The total at `pointer`, or how fast it has grown.
fn total_or_rate(now: &Value, earlier: Earlier<'_>, pointer: &str) -> String {
    let total = |object: &Value| object.pointer(pointer).map_or(0, number);
    count(earlier.map_or(total(now), |(elapsed, before)| {
        (total(now).saturating_sub(total(before)) as f64 / elapsed.as_secs_f64()).round() as u64
    }))
}

/// The element of an earlier reading's `list` that has the same `keys` as `now`.
fn find<'a>(earlier: Earlier<'a>, list: &str, keys: &[&str], now: &Value) -> Earlier<'a> {
    let is_same = |it: &&Value| keys.iter().all(|key| it[key] == now[key]);
    earlier.map(|(elapsed, it)| {
        (elapsed, each(&it[list]).iter().find(is_same).unwrap_or(&Value::Null))
    })
}

/// The first `texts` columns are set left, and are cut, the widest first, if the rows are too long.
fn table<const N: usize>(heads: [&str; N], texts: usize, rows: Vec<[String; N]>) -> String {
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let mut widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    while widths.iter().sum::<usize>() + N > COLUMNS
        && let Some(widest) = widths[..texts].iter_mut().max().filter(|width| **width > 1)
    {
        *widest -= 1;
    }
    let cell = |(at, cell): (usize, &String)| match widths[at] {
        width if cell.len() > width => format!("{}~", &cell[..width - 1]),
        width if at < texts => format!("{cell:width$}"),
        width => format!("{cell:>width$}"),
    };
    let line = |row: &[String; N]| row.iter().enumerate().map(cell).collect::<Vec<_>>().join(" ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

pub fn list(processes: &[Value]) -> String {
    if processes.is_empty() {
        return "No process of this user has a worker.\n".into();
    }
    let (unreadable, readable): (Vec<_>, Vec<_>) =
        processes.iter().partition(|process| process["error"].is_string());
    let row = |process: &Value| {
        let workers = each(&process["workers"]);
        let sum = |pointer| {
            count(
                workers
                    .iter()
                    .filter_map(|it| it.pointer(pointer))
                    .map(number)
                    .fold(0, u64::wrapping_add),
            )
        };
        let longest = workers.iter().filter_map(|it| it["since_pass_s"].as_f64()).reduce(f64::max);
        let state = match workers.iter().all(|worker| worker["is_asleep"] == true) {
            _ if process["is_stopped"] == true => "stopped",
            true => "asleep",
            false => "awake",
        };
        [
            process["pid"].to_string(),
            text(&process["name"]).into(),
            state.into(),
            workers.len().to_string(),
            sum("/stats/endpoints/used"),
            sum("/stats/traffic/messages_sent"),
            sum("/stats/traffic/messages_received"),
            age(&longest.into()),
        ]
    };
    let heads = ["PID", "NAME", "STATE", "WORKERS", "ENDPOINTS", "SENT", "RECEIVED", "LAST PASS"];
    let errors =
        unreadable.iter().map(|it| format!("process {}: {}\n", it["pid"], text(&it["error"])));
    table(heads, 3, readable.into_iter().map(row).collect()) + &errors.collect::<String>()
}

pub fn process(process: &Value, earlier: Earlier<'_>) -> String {
    let stopped = if process["is_stopped"] == true { ", stopped" } else { "" };
    let mut screen = format!("process {} ({}){stopped}\n", process["pid"], text(&process["name"]));
    for now in each(&process["workers"]) {
        screen += &worker(now, find(earlier, "workers", &["id"], now));
    }
    for now in each(&process["topics"]) {
        screen += &topic(now, find(earlier, "topics", &["role", "name"], now));
    }
    screen
}

/// The subscriber that is furthest behind comes first.
fn topic(topic: &Value, earlier: Earlier<'_>) -> String {
    let (name, per) = (text(&topic["name"]), if earlier.is_some() { "/s" } else { "" });
    let total = |pointer| total_or_rate(topic, earlier, pointer) + per;
    if topic["role"] == "subscriber" {
        let lag = count(number(&topic["lag"]));
        return format!("\nsubscriber of {name}\n  lag {lag}, missed {}\n", total("/missed"));
    }
    let [published, refusals, evictions] = ["/published", "/refusals", "/evictions"].map(total);
    let mut subscribers: Vec<_> = each(&topic["subscribers"]).iter().collect();
    subscribers.sort_by_key(|it| Reverse((it["is_blocking"] == true, number(&it["lag"]))));
    let row = |it: &Value| {
        let state = if it["is_blocking"] == true { "blocking" } else { "" };
        let [lag, missed] = ["lag", "missed"].map(|name| count(number(&it[name])));
        [
            peer(it),
            text(&it["private_data"]).into(),
            text(&it["mode"]).into(),
            state.into(),
            lag,
            missed,
        ]
    };
    let heads = ["SUBSCRIBER", "DATA", "MODE", "STATE", "LAG", "MISSED"];
    format!(
        "\npublisher of {name}\n  published {published}, refusals {refusals}, evictions {evictions}\n\n"
    ) + &table(heads, 4, subscribers.into_iter().map(row).collect())
}

fn worker(worker: &Value, earlier: Earlier<'_>) -> String {
    let (stats, per) = (&worker["stats"], if earlier.is_some() { "/s" } else { "" });
    let traffic = |name| total_or_rate(worker, earlier, &format!("/stats/traffic/{name}")) + per;
    let level = |name: &str| count(number(&stats[name]));
    let pool = |name: &str| {
        format!(
            "{}/{}",
            count(number(&stats[name]["used"])),
            count(number(&stats[name]["capacity"]))
        )
    };
    let pass = match &worker["since_pass_s"] {
        Value::Null => "no pass yet".into(),
        since if worker["is_asleep"] == true => format!("asleep since {} ago", age(since)),
        since => format!("last pass {} ago", age(since)),
    };
    let lines = [
        format!("\nworker {}, {pass}", text(&worker["id"])),
        format!(
            "  sent      messages {}, bytes {}, refusals {}, stalls {}",
            traffic("messages_sent"),
            traffic("bytes_sent"),
            traffic("refusals"),
            traffic("stalls")
        ),
        format!(
            "  received  messages {}, bytes {}",
            traffic("messages_received"),
            traffic("bytes_received")
        ),
        format!(
            "  waiting   operations {}, receives {}, unexpected messages {}",
            level("queued"),
            level("posted_receives"),
            level("unexpected_messages")
        ),
        format!(
            "  in use    endpoints {}, requests {}, regions {}",
            pool("endpoints"),
            pool("requests"),
            pool("regions")
        ),
        format!(
            "  stored    messages {}, bytes {}\n",
            pool("stored_messages"),
            pool("stored_bytes")
        ),
    ];
    lines.join("\n") + &endpoints(each(&worker["endpoints"]), earlier)
}

/// The slowest peer comes first.
fn endpoints(endpoints: &[Value], earlier: Earlier<'_>) -> String {
    if endpoints.is_empty() {
        return String::new();
    }
    let mut endpoints: Vec<_> = endpoints.iter().collect();
    endpoints.sort_by_key(|it| {
        let behind = number(&it["unread_messages"]).saturating_add(number(&it["queued"]));
        Reverse((it["is_silent"] == true, behind, it["blocked_by"].is_string()))
    });
    let row = |endpoint: &Value| {
        let earlier = find(earlier, "endpoints", &["index", "peer"], endpoint);
        let state = match text(&endpoint["blocked_by"]) {
            _ if endpoint["is_silent"] == true && endpoint["state"] == "connected" => "silent",
            "credit" => "no credit",
            "link" => "link full",
            "reply" => "waiting",
            _ => text(&endpoint["state"]),
        };
        [
            peer(endpoint),
            text(&endpoint["private_data"]).into(),
            text(&endpoint["transport"]).into(),
            state.into(),
            total_or_rate(endpoint, earlier, "/traffic/messages_sent"),
            total_or_rate(endpoint, earlier, "/traffic/messages_received"),
            count(number(&endpoint["unread_messages"])),
            count(number(&endpoint["queued"])),
            age(&endpoint["since_heard_s"]),
        ]
    };
    let [sent, received] = if earlier.is_some() { ["OUT/S", "IN/S"] } else { ["OUT", "IN"] };
    let heads = ["PEER", "DATA", "VIA", "STATE", sent, received, "UNREAD", "QUEUED", "HEARD"];
    "\n".to_owned() + &table(heads, 4, endpoints.into_iter().map(row).collect())
}

/// The best name that there is for a peer.
pub fn peer(endpoint: &Value) -> String {
    match &endpoint["origin"] {
        origin if origin["pid"].is_number() => format!("pid {}", origin["pid"]),
        origin => origin["address"].as_str().or(endpoint["peer"].as_str()).unwrap_or("-").into(),
    }
}

/// As much of a screen as the terminal has room for, so that its top stays in view.
pub fn fit(screen: &str) -> String {
    let rows = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_row);
    let room = usize::from(rows).checked_sub(1).unwrap_or(usize::MAX);
    screen.split_inclusive('\n').take(room).collect()
}
