//! Peers in containers, and peers of another user.

#![allow(unsafe_code)]

use std::fs;

use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};
use rustix::process::{Pid, Uid, WaitOptions, waitpid};

use crate::support::*;

tests!([shm]
    #[ignore = "needs root"]
    peer_in_other_pid_ipc_mount_or_user_namespaces_uses_shared_memory,
    #[ignore = "needs root"]
    peer_in_another_network_namespace_needs_a_socket_path,
    #[ignore = "needs root"]
    peer_of_another_user_falls_back_with_its_reason,
    #[ignore = "needs root"]
    other_users_alone_opens_a_socket_path,
    #[ignore = "needs root"]
    server_that_drops_root_is_reached_by_its_new_user,
);

/// In place of namespace flags: the child becomes another user.
const OTHER_USER: i32 = -1;

fn local_or_tcp() -> Node {
    Node::with(builder(Tcp).transports([Shm, Tcp]))
}

/// Moves this process into new namespaces, where root stays root.
fn enter(flags: i32) {
    if flags == OTHER_USER {
        return rustix::thread::set_thread_uid(Uid::from_raw(12_345)).unwrap();
    }
    // SAFETY: this process has one thread, and keeps its table of descriptors.
    assert_eq!(unsafe { libc::unshare(flags) }, 0, "{}", std::io::Error::last_os_error());
    if flags & CLONE_NEWUSER != 0 {
        fs::write("/proc/self/uid_map", "0 0 1").unwrap();
    }
    // Only a child gets the new process numbers.
    if flags & CLONE_NEWPID != 0
        // SAFETY: this process has one thread.
        && let Some(inner) = Pid::from_raw(unsafe { libc::fork() })
    {
        let (_, status) = waitpid(Some(inner), WaitOptions::empty()).unwrap().unwrap();
        std::process::exit(status.exit_status().unwrap());
    }
}

/// A child's role: connects from its container and reports how. If that works, it checks traffic
/// and exits without closing.
fn contained(_: TransportKind, parent: Parent) {
    enter(parent.hear());
    let (mut node, target) =
        (Node::with(builder(Shm).transports([Shm, Tcp])), parent.hear::<String>());
    let by_address = target.parse().map(|address| Connect::address(&address));
    let connect = by_address.unwrap_or_else(|_| Connect::listener(target.parse().unwrap()));
    let peer = node.connect_with(connect).unwrap();
    node.until(|node| !node.seen.connected.is_empty() || !node.seen.ends.is_empty());
    if let Some(EventKind::Failed(error)) = node.seen.ends.get(&peer) {
        return parent.tell(error);
    }
    let info = node.endpoint_info(peer).unwrap();
    let reasons = info.passed_over.iter().map(|passed| format!(", since {}", passed.reason));
    let report = info.transport.unwrap().to_owned() + &reasons.collect::<String>();
    Stream::new(&mut node, peer).advance(&mut node, 100);
    parent.tell(report);
}

/// Serves a child in a container until it has left, and returns its report.
fn visit(node: &mut Node, flags: i32, target: impl ToString) -> String {
    let mut child = Child::spawn(Shm, contained);
    child.tell(flags);
    child.tell(target.to_string());
    let report = node.until_some(|node| {
        if let Some(peer) = node.seen.connected.pop_front() {
            assert_eq!(Stream::new(node, peer).finish(node), EventKind::Failed(Error::PeerLost));
        }
        child.try_hear()
    });
    child.join();
    node.assert_drained();
    report
}

fn peer_in_other_pid_ipc_mount_or_user_namespaces_uses_shared_memory(_: TransportKind) {
    let mut node = local_or_tcp();
    let (address, each) =
        (node.address(), [CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWUSER]);
    for flags in each.into_iter().chain([each.iter().sum()]) {
        assert_eq!(visit(&mut node, flags, address), "shm", "with flags {flags:#x}");
    }
}

fn peer_in_another_network_namespace_needs_a_socket_path(_: TransportKind) {
    let mut node = local_or_tcp();
    let address = node.address();
    assert_eq!(visit(&mut node, CLONE_NEWNET, address), Error::Unreachable.to_string());

    let path = std::env::temp_dir().join(format!("spinwire-namespaces-{}", std::process::id()));
    node.listen(&path.to_str().unwrap().parse().unwrap()).unwrap();
    let container = CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWUSER;
    for flags in [CLONE_NEWNET, container] {
        assert_eq!(visit(&mut node, flags, path.display()), "shm");
    }

    // Being able to open the socket does not make another user welcome.
    assert!(visit(&mut node, OTHER_USER, path.display()).contains("another user"));
}

fn peer_of_another_user_falls_back_with_its_reason(_: TransportKind) {
    let mut node = local_or_tcp();
    let address = node.address();
    let report = visit(&mut node, OTHER_USER, address);
    assert!(report.starts_with("tcp, since the peer runs as another user"), "{report}");

    let mut node = Node::new(Shm);
    let address = node.address();
    let report = visit(&mut node, OTHER_USER, address);
    assert!(report.starts_with("the peer runs as another user"), "{report}");
}

fn socket_path() -> std::path::PathBuf {
    std::env::temp_dir().join(format!("spinwire-users-{}", std::process::id()))
}

fn other_users_alone_opens_a_socket_path(_: TransportKind) {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let mut node = Node::with(builder(Shm).other_users(true));
    node.listen(&socket_path().to_str().unwrap().parse().unwrap()).unwrap();
    let child = Child::spawn(Shm, |_, parent| {
        enter(OTHER_USER);
        let mut node = Node::with(builder(Shm).other_users(true));
        let peer = node.connect_with(Connect::listener(parent.hear())).unwrap();
        Stream::new(&mut node, peer).finish(&mut node);
    });
    child.tell(socket_path().display());
    let peer = node.accept();
    Stream::new(&mut node, peer).advance(&mut node, 20);
}

fn server_that_drops_root_is_reached_by_its_new_user(_: TransportKind) {
    let server = Child::spawn(Shm, |_, parent| {
        let mut node = Node::new(Shm);
        node.listen(&parent.hear()).unwrap();
        // Only the effective user, which the kernel does not name by itself.
        // SAFETY: this process has one thread.
        assert_eq!(unsafe { libc::seteuid(12_345) }, 0);
        parent.tell("dropped");
        let peer = node.accept();
        Stream::new(&mut node, peer).finish(&mut node);
    });
    server.tell(socket_path().display());
    server.await_cue();
    // SAFETY: as above.
    let become_user = |user| assert_eq!(unsafe { libc::seteuid(user) }, 0);
    become_user(12_345);
    let (mut node, name) = (Node::new(Shm), socket_path().to_str().unwrap().parse().unwrap());
    let peer = node.connect_with(Connect::listener(name)).unwrap();
    assert_eq!(node.accept(), peer);
    Stream::new(&mut node, peer).advance(&mut node, 20);
    become_user(0);
    fs::remove_file(socket_path()).unwrap();
}
