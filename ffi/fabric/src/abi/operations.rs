//! The objects and their tables of functions. Each object begins with its `fid`, so one pointer type serves for all.

use std::ffi::{c_char, c_void};

use super::structures::*;

/// Any object.
pub type Fid = *mut fid;
/// A function that the provider lacks. It reads no argument, and C's caller removes them, so one
/// function fits every prototype that returns an integer.
pub type Unsupported = extern "C" fn() -> isize;

type Open<Attributes> = unsafe extern "C" fn(Fid, *mut Attributes, *mut Fid, Opaque) -> i32;
type AtomicValid = unsafe extern "C" fn(Fid, u32, u32, *mut usize) -> i32;
type Describe = unsafe extern "C" fn(Fid, i32, *const c_char, *mut c_char, usize) -> *const c_char;

structures! {
    fid {
        fclass: usize,
        context: Opaque,
        ops: &'static fi_ops,
    }

    fid_fabric {
        fid: fid,
        ops: &'static fi_ops_fabric,
        api_version: u32,
    }

    fid_domain {
        fid: fid,
        ops: &'static fi_ops_domain,
        mr: &'static fi_ops_mr,
    }

    fid_av {
        fid: fid,
        ops: &'static fi_ops_av,
    }

    fid_eq {
        fid: fid,
        ops: &'static fi_ops_eq,
    }

    fid_cq {
        fid: fid,
        ops: &'static fi_ops_cq,
    }

    fid_ep {
        fid: fid,
        ops: &'static fi_ops_ep,
        cm: &'static fi_ops_cm,
        msg: &'static fi_ops_msg,
        rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged,
        atomic: &'static fi_ops_atomic,
        collective: &'static fi_ops_collective,
    }

    fid_mr {
        fid: fid,
        mem_desc: Opaque,
        key: u64,
    }

    fid_cntr {
        fid: fid,
        ops: &'static fi_ops_cntr,
    }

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
        control: unsafe extern "C" fn(Fid, i32, *mut c_void) -> i32,
        ops_open: Unsupported,
        tostr: Unsupported,
        ops_set: Unsupported,
    }

    fi_ops_fabric {
        size: usize,
        domain: Open<fi_info>,
        passive_ep: Unsupported,
        eq_open: Open<fi_eq_attr>,
        wait_open: Unsupported,
        trywait: unsafe extern "C" fn(Fid, *const Fid, i32) -> i32,
        domain2: Unsupported,
    }

    fi_ops_domain {
        size: usize,
        av_open: Open<fi_av_attr>,
        cq_open: Open<fi_cq_attr>,
        endpoint: Open<fi_info>,
        scalable_ep: Unsupported,
        cntr_open: Open<fi_cntr_attr>,
        poll_open: Unsupported,
        stx_ctx: Unsupported,
        srx_ctx: Unsupported,
        query_atomic: unsafe extern "C" fn(Fid, u32, u32, *mut fi_atomic_attr, u64) -> i32,
        query_collective: Unsupported,
        endpoint2: Unsupported,
    }

    fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64, u64, u64, *mut Fid, Opaque) -> i32,
        regv: unsafe extern "C" fn(Fid, *const iovec, usize, u64, u64, u64, u64, *mut Fid, Opaque) -> i32,
        regattr: unsafe extern "C" fn(Fid, *const fi_mr_attr, u64, *mut Fid) -> i32,
    }

    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(Fid, *const u8, usize, *mut u64, u64, *mut i32) -> i32,
        insertsvc: unsafe extern "C" fn(Fid, *const c_char, *const c_char, *mut u64, u64, *mut i32) -> i32,
        insertsym: unsafe extern "C" fn(Fid, *const c_char, usize, *const c_char, usize, *mut u64, u64, *mut i32) -> i32,
        remove: unsafe extern "C" fn(Fid, *const u64, usize, u64) -> i32,
        lookup: unsafe extern "C" fn(Fid, u64, *mut u8, *mut usize) -> i32,
        straddr: unsafe extern "C" fn(Fid, *const u8, *mut c_char, *mut usize) -> *const c_char,
        av_set: Unsupported,
    }

    fi_ops_eq {
        size: usize,
        read: extern "C" fn() -> isize,
        readerr: extern "C" fn() -> isize,
        write: Unsupported,
        sread: extern "C" fn(Fid, Opaque, Opaque, usize, i32, u64) -> isize,
        strerror: Describe,
    }

    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(Fid, *mut usize, usize) -> isize,
        readfrom: unsafe extern "C" fn(Fid, *mut usize, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(Fid, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(Fid, *mut usize, usize, Opaque, i32) -> isize,
        sreadfrom: unsafe extern "C" fn(Fid, *mut usize, usize, *mut u64, Opaque, i32) -> isize,
        signal: unsafe extern "C" fn(Fid) -> i32,
        strerror: Describe,
    }

    fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(Fid) -> u64,
        readerr: unsafe extern "C" fn(Fid) -> u64,
        add: unsafe extern "C" fn(Fid, u64) -> i32,
        set: unsafe extern "C" fn(Fid, u64) -> i32,
        wait: unsafe extern "C" fn(Fid, u64, i32) -> i32,
        adderr: unsafe extern "C" fn(Fid, u64) -> i32,
        seterr: unsafe extern "C" fn(Fid, u64) -> i32,
    }

    fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(Fid, Opaque) -> isize,
        getopt: unsafe extern "C" fn(Fid, i32, i32, *mut u8, *mut usize) -> i32,
        setopt: unsafe extern "C" fn(Fid, i32, i32, *const u8, usize) -> i32,
        tx_ctx: Unsupported,
        rx_ctx: Unsupported,
        rx_size_left: Unsupported,
        tx_size_left: Unsupported,
    }

    fi_ops_cm {
        size: usize,
        setname: unsafe extern "C" fn(Fid, *const u8, usize) -> i32,
        getname: unsafe extern "C" fn(Fid, *mut u8, *mut usize) -> i32,
        getpeer: Unsupported,
        connect: Unsupported,
        listen: Unsupported,
        accept: Unsupported,
        reject: Unsupported,
        shutdown: Unsupported,
        join: Unsupported,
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
        read: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize,
        readv: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, u64, u64, Opaque) -> isize,
        readmsg: unsafe extern "C" fn(Fid, *const fi_msg_rma, u64) -> isize,
        write: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize,
        writev: unsafe extern "C" fn(Fid, *const iovec, Opaque, usize, u64, u64, u64, Opaque) -> isize,
        writemsg: unsafe extern "C" fn(Fid, *const fi_msg_rma, u64) -> isize,
        inject: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64, u64) -> isize,
        writedata: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, u64, Opaque) -> isize,
        injectdata: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64, u64, u64) -> isize,
    }

    fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, u64, u64, u64, u32, u32, Opaque) -> isize,
        writev: unsafe extern "C" fn(Fid, *const fi_ioc, Opaque, usize, u64, u64, u64, u32, u32, Opaque) -> isize,
        writemsg: unsafe extern "C" fn(Fid, *const fi_msg_atomic, u64) -> isize,
        inject: unsafe extern "C" fn(Fid, *mut u8, usize, u64, u64, u64, u32, u32) -> isize,
        readwrite: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, *mut u8, Opaque, u64, u64, u64, u32, u32, Opaque) -> isize,
        readwritev: unsafe extern "C" fn(Fid, *const fi_ioc, Opaque, usize, *const fi_ioc, Opaque, usize, u64, u64, u64, u32, u32, Opaque) -> isize,
        readwritemsg: unsafe extern "C" fn(Fid, *const fi_msg_atomic, *const fi_ioc, Opaque, usize, u64) -> isize,
        compwrite: unsafe extern "C" fn(Fid, *mut u8, usize, Opaque, *mut u8, Opaque, *mut u8, Opaque, u64, u64, u64, u32, u32, Opaque) -> isize,
        compwritev: unsafe extern "C" fn(Fid, *const fi_ioc, Opaque, usize, *const fi_ioc, Opaque, usize, *const fi_ioc, Opaque, usize, u64, u64, u64, u32, u32, Opaque) -> isize,
        compwritemsg: unsafe extern "C" fn(Fid, *const fi_msg_atomic, *const fi_ioc, Opaque, usize, *const fi_ioc, Opaque, usize, u64) -> isize,
        writevalid: AtomicValid,
        readwritevalid: AtomicValid,
        compwritevalid: AtomicValid,
    }

    fi_ops_collective {
        size: usize,
        barrier: Unsupported,
        broadcast: Unsupported,
        alltoall: Unsupported,
        allreduce: Unsupported,
        allgather: Unsupported,
        reduce_scatter: Unsupported,
        reduce: Unsupported,
        scatter: Unsupported,
        gather: Unsupported,
        msg: Unsupported,
        barrier2: Unsupported,
    }
}
