//! Filters on this process's system calls, as a container runtime would set them.

#![allow(unsafe_code)]

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

/// From now on, the `listed` calls get one `SECCOMP_RET_*` answer, and all others another.
pub fn filter(listed: &[c_long], for_listed: u32, for_others: u32) {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &number in listed {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 1));
        steps.push(step(BPF_RET | BPF_K, for_listed, 0));
    }
    steps.push(step(BPF_RET | BPF_K, for_others, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid for the call, which copies it.
    let status =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
}

/// Makes these calls fail with `errno`.
pub fn deny(calls: &[c_long], errno: i32) {
    filter(calls, libc::SECCOMP_RET_ERRNO | errno as u32, libc::SECCOMP_RET_ALLOW);
}
