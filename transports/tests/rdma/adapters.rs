//! Adapters that differ from Soft-RoCE, played by `adapters.c` in place of libibverbs.

use std::path::Path;
use std::process::Command;

use spinwire::TransportKind::Ud;
use spinwire::conformance::process::{Child, role};
use spinwire::{Builder, EndpointState, Error};

use crate::cluster::{Cluster, builder, counters, eventually};

/// Runs `body` in a process that finds the shim as both libraries, and so has no rdma_cm.
fn with_shim(body: impl FnOnce()) {
    if role().is_some() {
        return body();
    }
    let test = std::thread::current().name().unwrap().replace(':', "-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    std::fs::create_dir_all(&folder).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rdma/adapters.c");
    for library in ["libibverbs.so.1", "librdmacm.so.1"] {
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", source, "-o"]).arg(folder.join(library));
        assert!(compile.status().unwrap().success());
    }
    let path = format!("LD_LIBRARY_PATH={}", folder.display());
    Child::rerun_under(&["env", &path], "shim").join();
}

fn on(device: &str) -> Builder {
    builder(Ud).interfaces([device])
}

/// Requires the first worker's request to connect to reach its device.
fn assert_request_leaves(builders: [Builder; 2]) {
    let mut cluster = Cluster::new(builders);
    let address = cluster.0[1].address();
    let peer = cluster.0[0].connect(&address).unwrap();
    eventually(|| {
        cluster.progress();
        let info = cluster.0[0].endpoint_info(peer).unwrap();
        assert!(!matches!(info.state, EndpointState::Failed(_)), "{info:?}");
        (counters(&cluster.0[0], Ud).inline_sends > 0).then_some(())
    });
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn inline_size_steps_down_on_a_refusal_without_errno() {
    with_shim(|| {
        assert_request_leaves([on("bnxt_re"), on("bnxt_re")]);
        let error = on("refuses_all").build().unwrap_err().kind();
        assert!(matches!(error, Error::System { code: libc::EINVAL, .. }), "{error}");
    });
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn device_without_shared_receive_queues_hides_no_other() {
    with_shim(|| {
        assert_eq!(spinwire::rdma_devices().unwrap()[0].name, "e810");
        assert_request_leaves([builder(Ud), builder(Ud)]);
        let alone = on("e810").build().unwrap().transport().list().find(|it| it.kind == Ud);
        let reason = alone.unwrap().status.unwrap_err().to_string();
        assert!(reason.contains("no shared receive queues"), "{reason}");
    });
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn roce_port_that_reports_a_lid_is_not_taken_for_infiniband() {
    with_shim(|| assert_request_leaves([on("bnxt_re"), on("irdma_with_srq")]));
}
