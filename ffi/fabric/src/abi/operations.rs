//! The tables of functions. Each object begins with its `fid`, so one pointer type serves for all.

use std::ffi::c_char;

use super::structures::*;

/// Any object.
pub type Fid = *mut fid;
/// An endpoint's address, as the program holds it.
pub type Name = [u8; spinwire::Address::MAX_BYTES];
/// An entry that the provider lacks. It reads no argument, and C's caller removes them, so one
/// function fits every prototype that returns an integer.
pub type Absent = extern "C" fn() -> isize;

type Open<Attributes> = unsafe extern "C" fn(Fid, *mut Attributes, *mut Fid, Opaque) -> i32;
type Describe = unsafe extern "C" fn(Fid, i32, *const c_char, *mut c_char, usize) -> *const c_char;

structures! {
    fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: *const c_char,
        getinfo: unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> i32,
        fabric: unsafe extern "C" fn(*const fi_fabric_attr, *mut Fid, Opaque) -> i32,
        cleanup: Option<extern "C" fn()>,
    }

    fi_ops {
        size: usize,
        close: unsafe extern "C" fn(Fid) -> i32,
        bind: unsafe extern "C" fn(Fid, Fid, u64) -> i32,
        control: unsafe extern "C" fn(Fid, i32, Opaque) -> i32,
        ops_open: Absent,
        tostr: Absent,
        ops_set: Absent,
    }

    fi_ops_fabric {
        size: usize,
        domain: Open<fi_info>,
        passive_ep: Absent,
        eq_open: Open<fi_eq_attr>,
        wait_open: Absent,
        trywait: unsafe extern "C" fn(Fid, *const Fid, i32) -> i32,
        domain2: Absent,
    }

    fi_ops_domain {
        size: usize,
        av_open: Open<fi_av_attr>,
        cq_open: Open<fi_cq_attr>,
        endpoint: Open<fi_info>,
        scalable_ep: Absent,
        cntr_open: Absent,
        poll_open: Absent,
        stx_ctx: Absent,
        srx_ctx: Absent,
        query_atomic: Absent,
        query_collective: Absent,
        endpoint2: Absent,
    }

    fi_ops_mr {
        size: usize,
        reg: Absent,
        regv: Absent,
        regattr: Absent,
    }

    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(Fid, *const Name, usize, *mut u64, u64, *mut i32) -> i32,
        insertsvc: Absent,
        insertsym: Absent,
        remove: unsafe extern "C" fn(Fid, *const u64, usize, u64) -> i32,
        lookup: unsafe extern "C" fn(Fid, u64, *mut u8, *mut usize) -> i32,
        straddr: unsafe extern "C" fn(Fid, *const Name, *mut c_char, *mut usize) -> *const c_char,
        av_set: Absent,
    }

    fi_ops_eq {
        size: usize,
        read: extern "C" fn() -> isize,
        readerr: extern "C" fn() -> isize,
        write: Absent,
        sread: extern "C" fn(Fid, Opaque, Opaque, usize, i32, u64) -> isize,
        strerror: Describe,
    }

    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(Fid, Opaque, usize) -> isize,
        readfrom: unsafe extern "C" fn(Fid, Opaque, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(Fid, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(Fid, Opaque, usize, Opaque, i32) -> isize,
        sreadfrom: unsafe extern "C" fn(Fid, Opaque, usize, *mut u64, Opaque, i32) -> isize,
        signal: unsafe extern "C" fn(Fid) -> i32,
        strerror: Describe,
    }

    fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(Fid, Opaque) -> isize,
        getopt: Absent,
        setopt: Absent,
        tx_ctx: Absent,
        rx_ctx: Absent,
        rx_size_left: Absent,
        tx_size_left: Absent,
    }

    fi_ops_cm {
        size: usize,
        setname: Absent,
        getname: unsafe extern "C" fn(Fid, *mut u8, *mut usize) -> i32,
        getpeer: Absent,
        connect: Absent,
        listen: Absent,
        accept: Absent,
        reject: Absent,
        shutdown: Absent,
        join: Absent,
    }

    fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, Opaque) -> isize,
        recvv: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, Opaque) -> isize,
        recvmsg: unsafe extern "C" fn(Fid, *const fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, Opaque) -> isize,
        sendv: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, Opaque) -> isize,
        sendmsg: unsafe extern "C" fn(Fid, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(Fid, *mut u8, usize, u64) -> isize,
        senddata: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, Opaque) -> isize,
        injectdata: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64) -> isize,
    }

    fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize,
        recvv: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, u64, u64, Opaque) -> isize,
        recvmsg: unsafe extern "C" fn(Fid, *const fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, Opaque) -> isize,
        sendv: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, u64, Opaque) -> isize,
        sendmsg: unsafe extern "C" fn(Fid, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64) -> isize,
        senddata: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize,
        injectdata: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64, u64) -> isize,
    }

    fi_ops_rma {
        size: usize,
        read: Absent,
        readv: Absent,
        readmsg: Absent,
        write: Absent,
        writev: Absent,
        writemsg: Absent,
        inject: Absent,
        writedata: Absent,
        injectdata: Absent,
    }

    fi_ops_atomic {
        size: usize,
        write: Absent,
        writev: Absent,
        writemsg: Absent,
        inject: Absent,
        readwrite: Absent,
        readwritev: Absent,
        readwritemsg: Absent,
        compwrite: Absent,
        compwritev: Absent,
        compwritemsg: Absent,
        writevalid: Absent,
        readwritevalid: Absent,
        compwritevalid: Absent,
    }

    fi_ops_collective {
        size: usize,
        barrier: Absent,
        broadcast: Absent,
        alltoall: Absent,
        allreduce: Absent,
        allgather: Absent,
        reduce_scatter: Absent,
        reduce: Absent,
        scatter: Absent,
        gather: Absent,
        msg: Absent,
        barrier2: Absent,
    }
}
