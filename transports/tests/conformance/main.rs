//! The conformance suite on every transport, and the tests of what does not depend on one.

mod awkward;
mod built_in;

mod loopback {
    spinwire::conformance!(crate::built_in::Loopback: basics);
}

mod shm {
    spinwire::conformance!(crate::built_in::Shm);
}

mod tcp {
    spinwire::conformance!(crate::built_in::Tcp);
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
