//! Finds the blocks of counters among a process's descriptors.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::block;

const WORKER_FILE: &str = "/memfd:spinwire-counters (deleted)";
const TOPICS_FILE: &str = "/memfd:spinwire-topics (deleted)";
/// More than the largest block, so that a false one cannot exhaust our memory.
const MAX_BLOCK_BYTES: u64 = 1 << 30;

/// An error is one line that names the process.
pub fn read(pid: u32) -> io::Result<Value> {
    read_folder(pid).map_err(|error| {
        let line = match error.kind() {
            ErrorKind::NotFound => format!("there is no process {pid}"),
            ErrorKind::PermissionDenied => {
                format!("process {pid} is another user's, or may not be traced (run as root)")
            }
            _ => format!("process {pid}: {error}"),
        };
        io::Error::new(error.kind(), line)
    })
}

/// This user's processes that have workers. One whose block is unreadable has an `error` instead.
pub fn read_all() -> io::Result<Vec<Value>> {
    let user = fs::metadata("/proc/self")?.uid();
    let own = fs::read_dir("/proc")?
        .flatten()
        .filter(|it| it.metadata().is_ok_and(|it| it.uid() == user));
    let pids = own.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let processes = pids.filter_map(|pid| match read_folder(pid) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Some(json!({ "pid": pid, "error": error.to_string() }))
        }
        result => result.ok(),
    });
    Ok(processes.collect())
}

fn read_folder(pid: u32) -> io::Result<Value> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let (mut workers, mut topics) = (Vec::new(), Vec::new());
    for descriptor in fs::read_dir(folder.join("fd"))? {
        let descriptor = descriptor?.path();
        if let Some(bytes) = read_block(&descriptor, TOPICS_FILE)? {
            topics.extend(block::topics(&bytes)?);
        } else if let Some(bytes) = read_block(&descriptor, WORKER_FILE)? {
            workers.push(block::worker(&bytes, spinwire_linux::monotonic_ns())?);
        }
    }
    if workers.is_empty() {
        return Err(io::Error::other("it has no worker of Spinwire 0.2 or later"));
    }
    // The name may hold any byte, so the state is found from the end.
    let stat = fs::read(folder.join("stat"))?;
    let state = stat.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1));
    let name = fs::read(folder.join("comm"))?;
    Ok(json!({
        "pid": pid,
        "name": block::text(name.strip_suffix(b"\n").unwrap_or(&name)),
        "is_stopped": matches!(state, Some(b'T' | b't')),
        "workers": workers,
        "topics": topics,
    }))
}

/// The contents of a descriptor, if it is that memory file. The process may close it at any time.
fn read_block(descriptor: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
    let read = || {
        let mut bytes = Vec::new();
        if fs::read_link(descriptor)? == Path::new(name) {
            File::open(descriptor)?.take(MAX_BLOCK_BYTES).read_to_end(&mut bytes)?;
        }
        // A block that is being made is all zeros.
        io::Result::Ok(Some(bytes).filter(|bytes| bytes.iter().take(8).any(|&byte| byte != 0)))
    };
    read().or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
