//! The conformance suite on every transport, and the tests of what does not depend on one.

mod awkward;
mod built_in;
mod errors;
mod panics;
mod seeing;
mod threads;
mod workers;

mod loopback {
    spinwire::conformance!(crate::built_in::Loopback: basics);
}

mod shm {
    spinwire::conformance!(crate::built_in::Shm);
}

mod tcp {
    spinwire::conformance!(crate::built_in::Tcp);
}

mod tcp_lanes {
    spinwire::conformance!(crate::built_in::TcpLanes);
}

mod udp {
    spinwire::conformance!(crate::built_in::Udp);
}

mod rc {
    spinwire::conformance!(
        #[ignore = "needs an RDMA device"]
        crate::built_in::Rc
    );
}

mod ud {
    spinwire::conformance!(
        #[ignore = "needs an RDMA device"]
        crate::built_in::Ud
    );
}

mod awkward_words {
    spinwire::conformance!(crate::awkward::Reads<8>);
}

mod awkward_bytes {
    spinwire::conformance!(crate::awkward::Reads<1>);
}

/// Nothing else would notice, since a case that is not listed still compiles.
#[test]
fn every_case_is_listed() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/conformance");
    let list = std::fs::read_to_string(root.join("list.rs")).unwrap();
    for file in root.join("cases").read_dir().unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for line in text.lines().filter_map(|line| line.strip_prefix("pub fn ")) {
            let case = line.split('<').next().unwrap();
            assert!(list.lines().any(|line| line.trim() == case), "`{case}` is not in list.rs");
        }
    }
}
