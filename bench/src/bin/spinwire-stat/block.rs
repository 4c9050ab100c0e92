//! From a block's words to JSON, with the field names of `Stats`, `Traffic` and `EndpointInfo`.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};

use serde_json::{Map, Value, json};

const MAGIC: u64 = u64::from_le_bytes(*b"spinwire");
const VERSION: u64 = 1;
const ROW_BYTES: usize = 256;

/// Each field's name, and what it counts.
pub const TRAFFIC: [(&str, &str); 9] = [
    ("messages_sent", "Messages that have begun to leave"),
    ("bytes_sent", "The lengths of the messages sent"),
    ("messages_received", "Messages that have begun to arrive"),
    ("bytes_received", "The lengths of the messages received"),
    ("remote_operations", "Puts, gets and atomics started"),
    ("native_operations", "Remote operations that bypassed frames"),
    ("native_bytes", "Bytes moved without frames"),
    ("refusals", "Immediate operations refused as full"),
    ("stalls", "Times that sending ran out of credit"),
];
pub const WORKER_LEVELS: [(&str, &str); 3] = [
    ("queued", "Operations that wait to be sent"),
    ("posted_receives", "Receives that wait for a match"),
    ("unexpected_messages", "Tagged messages that wait for a receive"),
];
pub const ENDPOINT_LEVELS: [(&str, &str); 4] = [
    ("queued", "Operations that wait to be sent"),
    ("unread_messages", "Messages that the peer is not known to have read"),
    ("send_credit", "Messages that the peer has room for"),
    ("send_credit_bytes", "Bytes that the peer has room for"),
];
pub const POOLS: [&str; 6] =
    ["endpoints", "links", "requests", "regions", "stored_messages", "stored_bytes"];

const STATES: [&str; 5] = ["connecting", "connected", "closing", "closed", "failed"];
const MODES: [&str; 3] = ["lossy", "reliable", "latest"];
const BLOCKERS: [&str; 4] = ["wireup", "credit", "link", "reply"];

/// Any bytes as printable ASCII, which no terminal takes for a command.
pub fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its block of counters is damaged")
}

/// What is left of a row.
struct Row<'a>(&'a [[u8; 8]]);

impl<'a> Row<'a> {
    fn new(bytes: &'a [u8; ROW_BYTES]) -> Self {
        Self(bytes.as_chunks().0)
    }

    fn word(&mut self) -> u64 {
        self.0.split_off_first().map_or(0, |&word| u64::from_ne_bytes(word))
    }

    fn bytes(&mut self, words: usize) -> Vec<u8> {
        (0..words).flat_map(|_| self.word().to_le_bytes()).collect()
    }

    fn fields(&mut self, names: &[(&str, &str)]) -> Map<String, Value> {
        names.iter().map(|&(name, _)| (name.into(), self.word().into())).collect()
    }

    fn pools(&mut self, names: &[&str]) -> Map<String, Value> {
        let mut usage = || json!({ "used": self.word(), "capacity": self.word() });
        names.iter().map(|&name| (name.into(), usage())).collect()
    }

    /// One of `names`, which are numbered from one.
    fn choice(&mut self, names: &[&'static str]) -> io::Result<Option<&'static str>> {
        let name = |index| names.get(index as usize).copied().ok_or_else(damaged);
        self.word().checked_sub(1).map(name).transpose()
    }

    fn seconds_before(&mut self, now_ns: u64) -> Option<f64> {
        let time_ns = Some(self.word()).filter(|&time_ns| time_ns != 0)?;
        Some((now_ns.saturating_sub(time_ns) / 1000) as f64 / 1e6)
    }

    /// Text that ends at its first zero byte.
    fn name(&mut self, words: usize) -> Option<String> {
        self.bytes(words).split(|&byte| byte == 0).next().map(text)
    }

    fn private_data(&mut self) -> io::Result<String> {
        let (len, bytes) = (self.word(), self.bytes(4));
        bytes.get(..len as usize).map(text).ok_or_else(damaged)
    }

    fn origin(&mut self) -> Value {
        let kind = self.word();
        if kind as u16 == 2 {
            let ip = Ipv6Addr::from(<[u8; 16]>::try_from(self.bytes(2)).unwrap_or_default());
            let address = SocketAddr::new(ip.to_canonical(), (kind >> 16) as u16);
            return json!({ "address": address.to_string() });
        }
        let (pid, uid) = (Some(self.word()).filter(|&pid| pid != 0), self.word());
        if kind == 1 { json!({ "pid": pid, "uid": uid }) } else { Value::Null }
    }
}

/// Checks the start of a block. Returns the rest of its first row, and the other rows.
fn open(bytes: &[u8]) -> io::Result<(Row<'_>, &[[u8; ROW_BYTES]])> {
    let (first, rows) = bytes.as_chunks().0.split_first().ok_or_else(damaged)?;
    let mut head = Row::new(first);
    match [head.word(), head.word(), head.word()] {
        [MAGIC, VERSION, count] if count == rows.len() as u64 => Ok((head, rows)),
        [MAGIC, version, _] if version != VERSION => Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("its counters have version {version}, and this program reads {VERSION}"),
        )),
        _ => Err(damaged()),
    }
}

pub fn worker(bytes: &[u8], now_ns: u64) -> io::Result<Value> {
    let (mut head, rows) = open(bytes)?;
    let (id, since_pass_s, is_asleep) =
        (head.word(), head.seconds_before(now_ns), head.word() != 0);
    let mut stats = Map::from_iter([("traffic".into(), head.fields(&TRAFFIC).into())]);
    stats.insert("unknown_messages".into(), head.word().into());
    stats.extend(head.fields(&WORKER_LEVELS));
    stats.extend(head.pools(&POOLS));
    let mut endpoints = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        endpoints.extend(endpoint(index, Row::new(row), now_ns)?);
    }
    Ok(json!({
        "id": format!("{id:016x}"),
        "since_pass_s": since_pass_s,
        "is_asleep": is_asleep,
        "stats": stats,
        "endpoints": endpoints,
    }))
}

fn endpoint(index: usize, mut row: Row<'_>, now_ns: u64) -> io::Result<Option<Value>> {
    let Some(state) = row.choice(&STATES)? else { return Ok(None) };
    // The fields are read in the order in which they stand here.
    let mut endpoint = json!({
        "index": index,
        "state": state,
        "peer": Some(row.word()).filter(|&id| id != 0).map(|id| format!("{id:016x}")),
        "blocked_by": row.choice(&BLOCKERS)?,
        "is_silent": row.word() != 0,
        "since_heard_s": row.seconds_before(now_ns),
        "transport": row.name(1),
        "origin": row.origin(),
        "private_data": row.private_data()?,
        "traffic": row.fields(&TRAFFIC),
    });
    for (name, value) in row.fields(&ENDPOINT_LEVELS).into_iter().chain(row.pools(&POOLS[4..])) {
        endpoint[name] = value;
    }
    Ok(Some(endpoint))
}

/// The publishers, each with its subscribers, and the subscribers of one worker.
///
/// Rows move when subscribers come and go, so one that makes no sense is left out.
pub fn topics(bytes: &[u8]) -> io::Result<Vec<Value>> {
    let (mut head, rows) = open(bytes)?;
    let mut topics = Vec::<Value>::new();
    for mut row in rows.iter().take(head.word() as usize).map(Row::new) {
        match row.word() {
            1 => topics.push(json!({
                "role": "publisher",
                "name": row.name(20),
                "published": row.word(),
                "refusals": row.word(),
                "evictions": row.word(),
                "subscribers": [],
            })),
            2 => {
                if let Some(Value::Array(list)) =
                    topics.last_mut().and_then(|it| it.get_mut("subscribers"))
                {
                    list.extend(subscriber(row).ok());
                }
            }
            3 => topics.push(json!({
                "role": "subscriber",
                "name": row.name(20),
                "lag": row.word(),
                "missed": row.word(),
            })),
            _ => {}
        }
    }
    Ok(topics)
}

fn subscriber(mut row: Row<'_>) -> io::Result<Value> {
    let (id, mode, origin) = (row.word(), row.choice(&MODES)?, row.origin());
    Ok(json!({
        "id": id,
        "mode": mode,
        "origin": origin,
        "private_data": row.private_data()?,
        "lag": row.word(),
        "missed": row.word(),
        "is_blocking": row.word() != 0,
    }))
}

/// The elements of an array, and none of anything else.
pub fn each(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
