//! `serve`: each client gets a process of its own, so that nothing it does can end the server.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use spinwire_linux::wait_readable;

use crate::control::Process;
use crate::failure::{Failure, Result};

const MAX_CLIENTS: usize = 64;
/// How soon a process that has ended is reaped.
const REAP_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(address: SocketAddr, out: &mut impl Write) -> Result {
    let listener =
        TcpListener::bind(address).map_err(Failure::cannot(format!("listen on {address}")))?;
    listener.set_nonblocking(true)?;
    writeln!(out, "listening on {}", listener.local_addr()?)?;
    let mut followers = Vec::new();
    loop {
        let is_called = wait_readable(listener.as_fd(), Some(REAP_INTERVAL));
        followers.retain_mut(Process::is_running);
        if !is_called {
            continue;
        }
        match listener.accept() {
            Ok((mut client, _)) => match admit(&client, followers.len()) {
                Ok(follower) => followers.push(follower),
                Err(failure) => drop(client.write_all(format!("error {failure}\n").as_bytes())),
            },
            // The caller has left again, or descriptors are short for now.
            Err(_) => thread::sleep(REAP_INTERVAL),
        }
    }
}

fn admit(client: &TcpStream, clients: usize) -> Result<Process> {
    if clients >= MAX_CLIENTS {
        return Err(Failure::new(format_args!("the server has {MAX_CLIENTS} clients already")));
    }
    client.set_nodelay(true)?;
    // The client has shown that it can reach this address of ours.
    let interface = client.local_addr()?.ip().to_canonical().to_string();
    Process::start(&["follow", &interface], client.try_clone()?.into())
}
