//! What the core asks of a transport.
//!
//! A transport provides links, which carry bounded frames reliably and in order. Everything else is
//! optional: what a transport lacks, the core does with frames.
//!
//! A link's life is `connect` and [`LinkEvent::Up`], or [`LinkEvent::Incoming`] and `accept`; then
//! one `greet` from each side; then frames; then `close`, and `release` until it succeeds.
//!
//! Each pass of the worker calls `poll`, then `receive` and `event` until they run dry or the
//! pass's budget does. No method may block.

#![allow(unsafe_code)]

mod mailbox;

use core::ptr::NonNull;

pub use mailbox::Mailbox;

use crate::memory::copy_bytes;
pub use crate::types::link::*;
use crate::types::{Access, Atomic, Error};

/// Carries frames, and optionally memory, between workers.
///
/// # Safety
///
/// The core lends a transport's pointers to safe code, and a program's memory to the transport.
///
/// - A slot from `reserve` is 8-byte aligned, initialised and writable for the length asked, until
///   the next call of any method. It may be abandoned without a `commit`.
/// - An arrival's body is readable and unchanged until `consume` or `receive_into`, whatever else is
///   called meanwhile: sends, `connect`, `listen`, and `close` of any link, its own too.
/// - Memory given to `send_gathered`, `receive_into`, `read` or `write` is touched only within the
///   given range, and never after the operation has finished or `close` has returned.
/// - Exposed memory is not written after `revoke` says [`Revocation::Done`], and a registered region
///   is written only through links on which it was shared, or their further lanes, that are not yet
///   released. A further lane writes nothing once it is closed.
/// - No method unwinds, since the core would be left in the middle of a step.
/// - A mapping from `attach` is valid for the length and rights asked until `detach`.
pub unsafe trait Transport {
    /// What a listener is called.
    type Name: Copy + PartialEq + Send + 'static;

    /// This transport's part of the worker's address.
    fn routes(&self) -> Routes {
        Routes::NONE
    }

    /// Names the transport of the `route`-th best way to `target`, or `None` past the last.
    fn route_name(&self, target: &Target<Self::Name>, route: u8) -> Option<&'static str>;

    /// Starts to connect by one route. [`LinkEvent::Up`] or [`LinkEvent::Down`] follows.
    ///
    /// After an error the link does not exist. [`Error::Full`] makes the core try the same route
    /// again soon; any other error is the reason why the route was passed over.
    fn connect(
        &mut self,
        link: LinkId,
        target: &Target<Self::Name>,
        route: u8,
    ) -> Result<(), Error>;

    /// What the caller of an incoming link needs to open further lanes, in at most `max_body` bytes.
    /// Called only if the link [`Properties::has_lanes`], and both sides want them.
    fn lane_routes(&mut self, _link: LinkId) -> Routes {
        Routes::NONE
    }

    /// The number of pairs of interfaces that could carry lanes beside `first`, a link that we have
    /// opened. `routes` is the peer's `lane_routes`, and untrusted. Pair 0 is that of `first` itself.
    fn lane_route_count(&self, _first: LinkId, _routes: &Routes) -> u8 {
        1
    }

    /// Like `connect`, for a further lane over one of those pairs.
    fn connect_lane(
        &mut self,
        _link: LinkId,
        _first: LinkId,
        _routes: &Routes,
        _route: u8,
    ) -> Result<(), Error> {
        Err(Error::Unavailable("this transport has no lanes"))
    }

    /// Starts to listen, and returns the name as it was bound (with the real port, say).
    fn listen(&mut self, _listener: u32, _name: &Self::Name) -> Result<Self::Name, Error> {
        Err(Error::Unavailable("this transport has no listeners"))
    }

    /// Stops a listener. Links that came through it go on.
    fn unlisten(&mut self, _listener: u32) {}

    /// Gives the connection just reported its number, or drops it. The link is up at once.
    fn accept(&mut self, link: Option<LinkId>);

    /// What a link can do. Called once the peer's greeting has arrived.
    fn properties(&self, link: LinkId) -> Properties;

    /// Who is at the other end. Called once the peer's greeting has arrived.
    fn origin(&self, _link: LinkId) -> PeerOrigin {
        PeerOrigin::Unknown
    }

    /// Whether the peer is known to have read all that was sent. Only statistics ask.
    fn is_all_read(&self, _link: LinkId) -> bool {
        false
    }

    /// Sends this side's first frame, of at most 56 bytes with its header. A transport may carry it
    /// in its own handshake. A rejection should reach the peer although `close` follows at once.
    fn greet(
        &mut self,
        link: LinkId,
        _role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        self.send(link, header, body, false)
    }

    /// Discards what a link has accepted and still holds on this host, so that it cannot be
    /// delivered later. Called just before `close`, if the program has given up on the link.
    fn discard_unsent(&mut self, _link: LinkId) {}

    /// Ends a link, and aborts what is in flight on it. The peer's side goes down, after the
    /// frames that reached it. No further frame or event of this link may be yielded.
    fn close(&mut self, link: LinkId);

    /// Frees a closed link, unless the peer can still write exposed or shared memory through it;
    /// then the core asks again later. After `true`, the number may be used again.
    fn release(&mut self, link: LinkId) -> bool;

    /// Finds room for a body of `len` bytes, which is at most `max_body`.
    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal>;

    /// Sends the first `len` bytes of the slot. With `more`, the frame may wait for the next send
    /// without it, or the next `push`, `poll` or `arm`.
    ///
    /// # Safety
    ///
    /// The call before this one was a successful `reserve` of at least `len` bytes on this link.
    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, more: bool);

    /// Copies a frame in.
    #[inline]
    fn send(
        &mut self,
        link: LinkId,
        header: Header,
        body: &[u8],
        more: bool,
    ) -> Result<(), Refusal> {
        let slot = self.reserve(link, body.len())?;
        // SAFETY: the slot was just reserved with this length, and is not the caller's memory.
        unsafe {
            copy_bytes(body.as_ptr(), slot.as_ptr(), body.len());
            self.commit(link, header, body.len(), more);
        }
        Ok(())
    }

    /// Sends a body of at most `max_gathered` bytes straight from the caller's memory.
    ///
    /// # Safety
    ///
    /// `body` stays readable until the send finishes or the link is closed.
    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Refusal> {
        // SAFETY: the caller keeps `body` readable.
        self.send(link, header, unsafe { body.as_ref() }, false).map(|()| Finish::Now)
    }

    /// Sends what was held back because more was to follow.
    #[inline]
    fn push(&mut self) {}

    /// Begins a pass. `now_ns` is the worker's last clock reading, a few dozen passes old at most.
    fn poll(&mut self, now_ns: u64);

    /// The next frame. The core ends it with `consume`, `receive_into` or `split` before it asks
    /// again. Links take turns, so that none starves.
    fn receive(&mut self) -> Option<Arrival>;

    /// Ends the current frame, and discards whatever of its body is still to come.
    fn consume(&mut self, link: LinkId);

    /// Shows `take` the next whole frames of one link, at most `limit`, and ends each that it
    /// accepts. The first that it declines is left for `receive`. Returns how many were ended.
    ///
    /// The core calls it only while no frame is current. A transport need not offer it.
    #[inline]
    fn receive_burst(
        &mut self,
        _link: LinkId,
        _limit: usize,
        _take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize
    where
        Self: Sized,
    {
        0
    }

    /// Ends a frame that came without its body: the body's start goes to `destination`, and any
    /// rest is discarded. After [`Finish::Later`] the link yields no frame until the core has taken
    /// its [`LinkEvent::Filled`].
    ///
    /// # Safety
    ///
    /// `destination` stays writable until it is filled or the link is closed.
    unsafe fn receive_into(&mut self, link: LinkId, _destination: NonNull<[u8]>) -> Finish {
        self.consume(link);
        Finish::Now
    }

    /// Ends a frame that came without its body, on a link that [`Properties::splits`]. The body then
    /// comes as the link's next frames, each with the same header and a piece of any length.
    fn split(&mut self, link: LinkId) {
        self.consume(link);
    }

    /// The next piece of news.
    fn event(&mut self) -> Option<LinkEvent>;

    /// Does what needs a system call or a timer: accepting, noticing death. Called about each
    /// millisecond, and first thing after a sleep.
    fn housekeep(&mut self, _now_ns: u64) {}

    /// When `housekeep` and `poll` must next run, even if nothing arrives.
    fn deadline_ns(&self) -> Option<u64> {
        None
    }

    /// Prepares to sleep. `true` promises that the sleep ends as soon as there is a frame, an event,
    /// or room after [`Refusal::Transport`]; `false` says that there is one already.
    fn arm(&mut self) -> bool {
        false
    }

    /// Ends what `arm` began, whatever it answered.
    fn disarm(&mut self) {}

    /// Whether the peer could map `memory` once it is exposed. A tagged message in such memory is
    /// exposed from [`Properties::expose_from`] on, even within the eager limit.
    fn peer_can_map(&self, _link: LinkId, _memory: NonNull<[u8]>) -> bool {
        false
    }

    /// Lets the peer read `memory` for one transfer, or with `writable` write it from its start on.
    ///
    /// # Safety
    ///
    /// `memory` stays valid until `revoke` says [`Revocation::Done`], or for ever.
    unsafe fn expose(
        &mut self,
        _link: LinkId,
        _memory: NonNull<[u8]>,
        _writable: bool,
    ) -> Option<(Exposure, Window)> {
        None
    }

    /// Takes an exposure back; also between `close` and `release`. Only a writable one can be busy.
    fn revoke(&mut self, _link: LinkId, _exposure: Exposure) -> Revocation {
        Revocation::Done { written: 0 }
    }

    /// Copies from the peer's exposure or attached region, `offset` bytes after the window's address.
    /// To reach alignment, the offset may wrap to just before a region, and the end pass its last byte.
    ///
    /// # Safety
    ///
    /// `destination` stays writable until the read finishes or the link is closed.
    unsafe fn read(
        &mut self,
        _link: LinkId,
        _window: &Window,
        _offset: u64,
        _destination: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Obstacle> {
        Err(Obstacle::Unable)
    }

    /// Copies to the peer's exposure or attached region. An exposure is written in order, from
    /// offset zero. A frame sent after a write has finished arrives after its data.
    ///
    /// # Safety
    ///
    /// `source` stays readable until the write finishes or the link is closed.
    unsafe fn write(
        &mut self,
        _link: LinkId,
        _window: &Window,
        _offset: u64,
        _source: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Obstacle> {
        Err(Obstacle::Unable)
    }

    /// Starts a 64-bit add or compare-and-swap in an attached region. It always finishes later.
    fn atomic(
        &mut self,
        _link: LinkId,
        _window: &Window,
        _offset: u64,
        _operation: Atomic,
        _token: Token,
    ) -> Result<(), Obstacle> {
        Err(Obstacle::Unable)
    }

    /// Prepares a region for native access. `region` is a small number that the core picks.
    ///
    /// # Safety
    ///
    /// `memory` stays valid until `deregister`, or for ever.
    unsafe fn register(
        &mut self,
        _region: u32,
        _memory: NonNull<[u8]>,
        _access: Access,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Forgets a region, which no peer has attached any more.
    fn deregister(&mut self, _region: u32) {}

    /// Offers a region to a link's peer, with the operations that may bypass this worker.
    fn share(&mut self, _link: LinkId, _region: u32) -> Option<(Window, Access)> {
        None
    }

    /// Takes up what the peer's `share` offered: a region of `len` bytes.
    fn attach(
        &mut self,
        _link: LinkId,
        _window: &Window,
        _len: usize,
        _access: Access,
    ) -> Option<Reach> {
        None
    }

    /// Lets go of an attached region. Every region is detached before its link is closed.
    fn detach(&mut self, _link: LinkId, _window: &Window) {}

    /// Does an atomic on this worker's own region through the device, if the device's atomics on
    /// that region are not atomic with the processor's. `None` leaves it to the processor.
    fn device_atomic(
        &mut self,
        _region: u32,
        _offset: u64,
        _operation: Atomic,
    ) -> Option<Result<u64, Error>> {
        None
    }
}
