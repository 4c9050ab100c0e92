//! rdma_cm, which turns IP addresses into paths and carries a connection's handshake.
//!
//! No queue pair is created through it: the library's contexts are shared by the whole process, so
//! one worker would get another's asynchronous events.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrayvec::ArrayVec;
use rustix::net::SocketAddrAny;

use super::device::name_of;
use super::handle::{Handle, check, never_block, require};
use super::library::{Manager, Missing};
use super::queue::{NOT_READY_RETRIES, Path, RETRIES};
use super::sys::*;
use crate::{Result, with_stdio_reserved};

const RESOLVE_TIMEOUT_MS: i32 = 2000;
/// The kernel's default upper limit.
const BACKLOG: i32 = 1024;

/// The source of the events of any number of [`ConnectionId`]s, all of one [`Service`].
pub struct EventChannel {
    channel: NonNull<rdma_event_channel>,
    service: Service,
    manager: &'static Manager,
    /// Taking an event reads and writes its identifier, which another thread may own. So that, and
    /// each use of an identifier, holds this lock.
    identifiers: Mutex<()>,
}

// SAFETY: librdmacm is thread-safe, except for the fields that `identifiers` guards.
unsafe impl Send for EventChannel {}
// SAFETY: as above.
unsafe impl Sync for EventChannel {}

/// What is connected. Each has its own port numbers, apart from those of TCP and UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Two reliable queue pairs.
    Reliable,
    /// Nothing: a request only looks up a datagram queue pair.
    Datagram,
}

/// What one side of a handshake says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parameters<'a> {
    /// At most 56 bytes in a reliable request, and 136 anywhere else.
    pub private_data: &'a [u8],
    /// The local queue pair.
    pub queue_pair: u32,
    /// Reads and atomics that this side may have under way.
    pub reads_initiated: u8,
    /// Reads and atomics that this side serves at once.
    pub reads_served: u8,
}

/// What the other side of a handshake said.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    /// Its private data, padded with zeros to a length that the fabric picks.
    pub private_data: ArrayVec<u8, 255>,
    /// The most reads and atomics that this side may have under way.
    pub reads_initiated: u8,
    /// The most reads and atomics that this side is asked to serve at once.
    pub reads_served: u8,
}

/// An event, already acknowledged.
pub struct ConnectionEvent {
    /// The token of the identifier that it concerns; for a request, the listener's.
    pub token: usize,
    /// What happened.
    pub happening: Happening,
}

/// What happened to a [`ConnectionId`].
pub enum Happening {
    /// `resolve_address` has succeeded.
    AddressResolved,
    /// `resolve_route` has succeeded.
    RouteResolved,
    /// A peer asks a listener. The new identifier has the listener's token until it is given one.
    Request(ConnectionId, Offer),
    /// The peer has accepted a reliable request. Connect the queue pair, then `establish`.
    Response(Offer),
    /// The peer has accepted a datagram request, and named this queue pair.
    Found(Path, u32, Offer),
    /// The peer has confirmed this side's `accept`.
    Established,
    /// The peer or its kernel has refused.
    Rejected(Offer),
    /// There is no way to the peer, or it does not answer.
    Unreachable,
    /// The peer has dropped its identifier, or died.
    Disconnected,
    /// The identifier's device is going away.
    DeviceRemoved,
    /// Something that needs no answer.
    Other,
}

impl EventChannel {
    /// A channel without identifiers.
    pub fn new(service: Service) -> std::result::Result<Arc<Self>, Missing> {
        let manager = Manager::get()?;
        let missing = Missing(
            "/dev/infiniband/rdma_cm cannot be opened (load rdma_ucm, and check `ulimit -n`)",
        );
        // SAFETY: the call has no preconditions.
        let create = || NonNull::new(unsafe { (manager.rdma_create_event_channel)() });
        let channel = with_stdio_reserved(create).ok_or(missing)?;
        let channel = Self { channel, service, manager, identifiers: Mutex::new(()) };
        never_block(channel.as_fd()).map_err(|_| missing)?;
        Ok(Arc::new(channel))
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.identifiers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next event.
    pub fn next_event(self: &Arc<Self>) -> Option<ConnectionEvent> {
        let (_guard, mut event) = (self.lock(), ptr::null_mut());
        // SAFETY: an event, its private data and its identifiers are valid until it is
        // acknowledged. The identifier of a request is new, and the caller's to destroy.
        unsafe {
            if (self.manager.rdma_get_cm_event)(self.channel.as_ptr(), &mut event) != 0 {
                return None;
            }
            let rdma_cm_event { id, listen_id, param, event: kind, .. } = *event;
            let happening = match kind {
                RDMA_CM_EVENT_ADDR_RESOLVED => Happening::AddressResolved,
                RDMA_CM_EVENT_ROUTE_RESOLVED => Happening::RouteResolved,
                RDMA_CM_EVENT_CONNECT_REQUEST => ConnectionId::own(self, id)
                    .map_or(Happening::Other, |id| Happening::Request(id, offer(&param))),
                RDMA_CM_EVENT_CONNECT_RESPONSE => Happening::Response(offer(&param)),
                RDMA_CM_EVENT_ESTABLISHED if self.service == Service::Datagram => {
                    Happening::Found(Path(param.ud.ah_attr), param.ud.qp_num, offer(&param))
                }
                RDMA_CM_EVENT_ESTABLISHED => Happening::Established,
                RDMA_CM_EVENT_REJECTED => Happening::Rejected(offer(&param)),
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_CONNECT_ERROR
                | RDMA_CM_EVENT_UNREACHABLE => Happening::Unreachable,
                RDMA_CM_EVENT_DISCONNECTED => Happening::Disconnected,
                RDMA_CM_EVENT_DEVICE_REMOVAL => Happening::DeviceRemoved,
                _ => Happening::Other,
            };
            let token =
                (*if kind == RDMA_CM_EVENT_CONNECT_REQUEST { listen_id } else { id }).context;
            (self.manager.rdma_ack_cm_event)(event);
            Some(ConnectionEvent { token, happening })
        }
    }
}

/// # Safety
///
/// `parameters` belong to an event that is not yet acknowledged.
unsafe fn offer(parameters: &EventParameters) -> Offer {
    // SAFETY: the library zeroes the union, and both members begin with the private data.
    let (said, private_data) = unsafe {
        let said = parameters.conn;
        let bytes = ptr::slice_from_raw_parts(said.private_data, said.private_data_len.into());
        (said, bytes.as_ref().unwrap_or_default())
    };
    Offer {
        private_data: private_data.iter().copied().collect(),
        reads_initiated: said.initiator_depth,
        reads_served: said.responder_resources,
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: every identifier held the channel alive. This only closes the descriptor, which a
        // forked child should do too: while it is open, peers cannot see the parent die.
        unsafe { (self.manager.rdma_destroy_event_channel)(self.channel.as_ptr()) };
    }
}

/// The counterpart of a socket. Dropping it rejects a request, or disconnects.
pub struct ConnectionId {
    handle: Handle<rdma_cm_id>,
    channel: Arc<EventChannel>,
}

impl ConnectionId {
    const CREATE: &str = "create an rdma_cm identifier";

    /// An identifier whose events carry `token`.
    pub fn new(channel: &Arc<EventChannel>, token: usize) -> Result<Self> {
        let space = match channel.service {
            Service::Reliable => RDMA_PS_TCP,
            Service::Datagram => RDMA_PS_UDP,
        };
        let (create, mut id) = (channel.manager.rdma_create_id, ptr::null_mut());
        // SAFETY: the channel is open, and the identifier is new.
        unsafe {
            check(create(channel.channel.as_ptr(), &mut id, token, space), Self::CREATE)?;
            Self::own(channel, id)
        }
    }

    /// # Safety
    ///
    /// `id` belongs to `channel`, and has no other owner.
    unsafe fn own(channel: &Arc<EventChannel>, id: *mut rdma_cm_id) -> Result<Self> {
        // SAFETY: the caller's promise.
        let handle = unsafe { Handle::new(|| id, channel.manager.rdma_destroy_id, Self::CREATE)? };
        Ok(Self { handle, channel: channel.clone() })
    }

    /// Runs `call` with the library and the live identifier, which no event changes meanwhile.
    fn with<R>(&self, call: impl FnOnce(&Manager, *mut rdma_cm_id) -> R) -> R {
        let _guard = self.channel.lock();
        call(self.channel.manager, self.handle.raw())
    }

    /// Like `with`, for a call that reads the identifier's device without checking that it has one.
    fn with_device(
        &self,
        action: &'static str,
        call: impl FnOnce(&Manager, *mut rdma_cm_id) -> c_int,
    ) -> Result<()> {
        self.with(|manager, id| {
            // SAFETY: the identifier is alive.
            require(!unsafe { (*id).verbs }.is_null(), action)?;
            check(call(manager, id), action)
        })
    }

    /// Changes the token of later events.
    pub fn set_token(&mut self, token: usize) {
        // SAFETY: the identifier is alive, and the field is its user's.
        self.with(|_, id| unsafe { (*id).context = token });
    }

    /// The name and port of the device that it is bound to, if any.
    pub fn device(&self) -> Option<(String, u8)> {
        // SAFETY: the identifier is alive, and keeps its context open.
        self.with(|_, id| unsafe {
            let rdma_cm_id { verbs, port_num, .. } = *id;
            (!verbs.is_null()).then(|| (name_of((*verbs).device), port_num))
        })
    }

    /// Takes a local address, and returns it with the real port.
    pub fn bind(&mut self, mut address: SocketAddr) -> Result<SocketAddr> {
        let wanted = SocketAddrAny::from(address);
        // SAFETY: the identifier is alive. Both families keep the port in the same place.
        let bind = |manager: &Manager, id| unsafe {
            check((manager.rdma_bind_addr)(id, wanted.as_ptr().cast()), "bind an RDMA address")?;
            Ok((*(&raw const (*id).source).cast::<libc::sockaddr_in>()).sin_port)
        };
        // The library opens a device when it first binds to it.
        address.set_port(u16::from_be(with_stdio_reserved(|| self.with(bind))?));
        Ok(address)
    }

    /// Starts to take requests.
    pub fn listen(&mut self) -> Result<()> {
        // SAFETY: the identifier is alive.
        let status = self.with(|manager, id| unsafe { (manager.rdma_listen)(id, BACKLOG) });
        check(status, "listen on an RDMA address")
    }

    /// Starts to look for `peer`, from the local address `source` if that is of the same family.
    pub fn resolve_address(&mut self, source: SocketAddr, peer: SocketAddr) -> Result<()> {
        let source = match peer {
            _ if source.is_ipv4() == peer.is_ipv4() => source,
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let [source, peer] = [source, peer].map(SocketAddrAny::from);
        let (source, peer) = (source.as_ptr().cast(), peer.as_ptr().cast());
        // SAFETY: the identifier is alive, and both are whole socket addresses.
        let status = self.with(|manager, id| unsafe {
            (manager.rdma_resolve_addr)(id, source, peer, RESOLVE_TIMEOUT_MS)
        });
        check(status, "resolve an RDMA address")
    }

    /// Starts to look for a path, once the address is resolved.
    pub fn resolve_route(&mut self) -> Result<()> {
        // SAFETY: the identifier is alive, and has a device.
        self.with_device("resolve an RDMA route", |manager, id| unsafe {
            (manager.rdma_resolve_route)(id, RESOLVE_TIMEOUT_MS)
        })
    }

    /// Sends a request, once the route is resolved.
    pub fn connect(&mut self, parameters: Parameters<'_>) -> Result<()> {
        // SAFETY: the identifier is alive and has a device. The private data is copied in the call.
        self.with_device("connect by rdma_cm", |manager, id| unsafe {
            (manager.rdma_connect)(id, &mut parameters.encode())
        })
    }

    /// Consents to the request that made this identifier.
    pub fn accept(&mut self, parameters: Parameters<'_>) -> Result<()> {
        // SAFETY: as in `connect`.
        self.with_device("accept by rdma_cm", |manager, id| unsafe {
            (manager.rdma_accept)(id, &mut parameters.encode())
        })
    }

    /// Refuses the request that made this identifier.
    pub fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        // SAFETY: as in `connect`.
        self.with_device("reject by rdma_cm", |manager, id| unsafe {
            (manager.rdma_reject)(id, private_data.as_ptr(), length(private_data))
        })
    }

    /// Confirms a [`Happening::Response`].
    pub fn establish(&mut self) -> Result<()> {
        // SAFETY: the identifier is alive, and has a device.
        self.with_device("confirm an RDMA connection", |manager, id| unsafe {
            (manager.rdma_establish)(id)
        })
    }

    /// The way back to whoever made the reliable request that made this identifier.
    pub fn path(&self) -> Result<Path> {
        self.attributes(IBV_QPS_RTR).map(|(attributes, _)| Path(attributes.ah_attr))
    }

    /// The attributes, and their mask, with which a queue pair should enter `qp_state`.
    pub(super) fn attributes(&self, qp_state: u32) -> Result<(ibv_qp_attr, u32)> {
        let (mut attributes, mut mask) = (ibv_qp_attr { qp_state, ..Zeroed::ZERO }, 0);
        // SAFETY: the identifier is alive, and has a device.
        self.with_device("read an RDMA connection's path", |manager, id| unsafe {
            (manager.rdma_init_qp_attr)(id, &mut attributes, &mut mask)
        })?;
        Ok((attributes, mask))
    }
}

impl Parameters<'_> {
    fn encode(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.private_data.as_ptr(),
            private_data_len: length(self.private_data),
            responder_resources: self.reads_served,
            initiator_depth: self.reads_initiated,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: NOT_READY_RETRIES,
            srq: 1,
            qp_num: self.queue_pair,
        }
    }
}

/// Too much data stays too much, so that the kernel refuses it.
fn length(private_data: &[u8]) -> u8 {
    private_data.len().try_into().unwrap_or(u8::MAX)
}
