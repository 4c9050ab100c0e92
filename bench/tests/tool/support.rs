//! Runs the tool, with a deadline.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Killed when dropped.
pub struct Tool(pub Child);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn until<V>(what: &str, mut attempt: impl FnMut() -> Option<V>) -> V {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "waited in vain for {what}");
        sleep(Duration::from_millis(2));
    }
}

impl Tool {
    pub fn start(arguments: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spinwire-perf"));
        command.args(arguments.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// A server on loopback, and its address.
    pub fn server() -> (Self, String) {
        let (mut server, mut line) = (Self::start("serve 127.0.0.1:0"), String::new());
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on ").unwrap().to_owned();
        (server, address)
    }

    pub fn finish(mut self) -> Outcome {
        let status = until("the tool to end", || self.0.try_wait().unwrap()).code();
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.0.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        self.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Outcome { status, stdout, stderr }
    }

    pub fn children(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| status(pid).get(1) == Some(&self.0.id().to_string())).collect()
    }

    /// Returns once the process has used a tenth of a second, far more than setting up takes.
    pub fn await_measuring(&self) {
        let ticks =
            || status(self.0.id())[11..13].iter().flat_map(|it| it.parse::<u64>()).sum::<u64>();
        until("the loop to start", || (ticks() >= 10).then_some(()));
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The fields of a process's `stat` from its state on, or none if it is gone.
fn status(pid: u32) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    text.rsplit(") ").next().unwrap().split_whitespace().map(String::from).collect()
}

pub fn has_ended(pid: u32) -> bool {
    status(pid).first().is_none_or(|state| state == "Z")
}

pub fn kill(pid: u32) {
    let killed = Command::new("sh").args(["-c", &format!("kill -9 {pid}")]).status();
    assert!(killed.unwrap().success());
}

pub fn succeed(arguments: &str) -> String {
    let outcome = Tool::start(arguments).finish();
    let has_one_cpu = std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() == 1);
    let is_due = |line: &str| has_one_cpu && line.starts_with("Note: both sides share one CPU");
    let complaint = outcome.stderr.lines().find(|line| !is_due(line));
    assert_eq!((outcome.status, complaint), (Some(0), None), "{arguments}");
    outcome.stdout
}

pub fn json(arguments: &str) -> Value {
    let text = succeed(&format!("{arguments} --json"));
    assert_eq!(text.lines().count(), 1, "{text}");
    serde_json::from_str(&text).unwrap()
}

impl Outcome {
    pub fn assert_failed_with(&self, cause: &str) {
        let shape = (self.status, self.stdout.as_str(), self.stderr.lines().count());
        assert_eq!(shape, (Some(1), "", 1), "{self:?}");
        assert!(self.stderr.contains(cause), "{self:?}");
    }
}
