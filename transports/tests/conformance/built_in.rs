//! A fixture for each built-in transport.

use spinwire::conformance::{Fixture, Placement};
use spinwire::{Buffer, Builder, SetupError, TransportKind, Transports, Worker};

/// Uses one transport and no other. A constant parameter cannot be an enum, so it is its number.
#[derive(Default)]
pub struct Only<const KIND: usize, const LANES: usize = 1>;

pub type Loopback = Only<{ TransportKind::Loopback as usize }>;
pub type Shm = Only<{ TransportKind::Shm as usize }>;
pub type Tcp = Only<{ TransportKind::Tcp as usize }>;
pub type TcpLanes = Only<{ TransportKind::Tcp as usize }, 3>;
pub type Udp = Only<{ TransportKind::Udp as usize }>;
pub type Rc = Only<{ TransportKind::Rc as usize }>;
pub type Ud = Only<{ TransportKind::Ud as usize }>;

impl<const KIND: usize, const LANES: usize> Only<KIND, LANES> {
    const KIND: TransportKind = TransportKind::ALL[KIND];
    const IS_LOCAL: bool = matches!(Self::KIND, TransportKind::Loopback | TransportKind::Shm);
    const IS_RDMA: bool = matches!(Self::KIND, TransportKind::Rc | TransportKind::Ud);
}

impl<const KIND: usize, const LANES: usize> Fixture for Only<KIND, LANES> {
    type Transport = Transports;

    const PLACEMENT: Placement = match Self::KIND {
        TransportKind::Loopback => Placement::OneWorker,
        _ => Placement::Processes,
    };

    /// The RDMA device may be an emulated one.
    const LARGE_BYTES: usize = if Self::IS_RDMA { 300_005 } else { 1_200_005 };

    fn build(&self, builder: Builder) -> Result<Worker, SetupError> {
        let builder =
            builder.lanes(LANES).transports([Self::KIND]).port((!Self::IS_LOCAL).then_some(0));
        if Self::IS_RDMA { builder } else { builder.interfaces(["127.0.0.1"]) }.build()
    }

    fn listener_name(&self, unique: u64) -> String {
        if Self::IS_LOCAL { format!("conformance-{unique}") } else { "127.0.0.1:0".into() }
    }

    fn allocate(worker: &mut Worker, len: usize) -> Option<Buffer> {
        Some(worker.allocate_shared(len).unwrap())
    }
}
