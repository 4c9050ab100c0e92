//! Has the C compiler compare `sys` with the installed headers.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::sys::*;

pub(super) struct Structure {
    pub(super) name: &'static str,
    pub(super) extent: &'static str,
    pub(super) size: usize,
    /// Each field's path in C, offset and size.
    pub(super) fields: &'static [(&'static str, usize, usize)],
}

fn field_claims(name: &str, path: &str, offset: usize, size: usize) -> [String; 2] {
    [
        format!("offsetof(struct {name}, {path}) == {offset}"),
        format!("sizeof(((struct {name} *)0)->{path}) == {size}"),
    ]
}

fn claims() -> Vec<String> {
    let mut claims: Vec<_> =
        CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")).collect();
    for Structure { name, extent, size, fields } in STRUCTURES {
        let relation = if *extent == "whole" { "==" } else { ">=" };
        claims.push(format!("sizeof(struct {name}) {relation} {size}"));
        for (path, offset, size) in fields.iter().filter(|(path, ..)| !path.is_empty()) {
            claims.extend(field_claims(name, path, *offset, *size));
        }
    }
    macro_rules! union_fields {
        ($($name:ident $($path:ident).+: $type:ty,)*) => {$(
            let (path, offset) = (stringify!($($path).+), offset_of!($name, $($path).+));
            claims.extend(field_claims(stringify!($name), path, offset, size_of::<$type>()));
        )*};
    }
    union_fields! {
        ibv_send_wr wr.rdma.remote_addr: u64, ibv_send_wr wr.rdma.rkey: u32,
        ibv_send_wr wr.atomic.remote_addr: u64, ibv_send_wr wr.atomic.compare_add: u64,
        ibv_send_wr wr.atomic.swap: u64, ibv_send_wr wr.atomic.rkey: u32,
        ibv_send_wr wr.ud.ah: usize, ibv_send_wr wr.ud.remote_qpn: u32,
        ibv_send_wr wr.ud.remote_qkey: u32,
        rdma_cm_event param.conn: rdma_conn_param, rdma_cm_event param.ud: rdma_ud_param,
    }
    claims
}

/// The compiler's complaints, if any claim is false.
fn compile(claims: &[String]) -> Result<(), String> {
    let mut source = String::from("#include <stddef.h>\n#include <rdma/rdma_cma.h>\n");
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
#[ignore = "needs the headers of libibverbs-dev and librdmacm-dev"]
fn every_size_offset_and_constant_matches_the_headers() {
    compile(&claims()).unwrap_or_else(|complaints| panic!("{complaints}"));
    let wrong = compile(&field_claims("ibv_wc", "status", 4, 4));
    assert!(wrong.is_err(), "the compiler accepts a wrong offset");
}
