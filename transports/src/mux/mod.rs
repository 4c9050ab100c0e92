//! All the built-in transports behind one `Transport`.

mod dispatch;
mod kinds;
mod lifecycle;
mod listening;
mod members;
mod routing;
mod schedule;
#[cfg(test)]
mod tests;

use std::fmt;

use spinwire_core::datagram::Counters;
use spinwire_core::transport::{LinkId, Properties, Routes, Transport};
use spinwire_core::{Buffer, Error, WorkerId};
use spinwire_linux::{Epoll, Errno, Interest};

use self::kinds::Kinds;
pub(crate) use self::lifecycle::Transition;
use self::members::{FAST, Members, capabilities, with};
use self::schedule::Schedule;
use crate::common::{FastMember, Member, Scope, Settings, TransportKind, system};
use crate::rdma::RdmaCounters;
use crate::shareable::Allocator;

const KINDS: usize = TransportKind::ALL.len();

/// The built-in transports, as the one transport of a ready-made worker.
///
/// A peer is reached by the first of `self`, `shm`, `rc`, `tcp`, `udp` and `ud` that works. Shared
/// memory is on the inlined fast path; another transport costs time only while it has links.
pub struct Transports {
    members: Members,
    schedule: Schedule,
    /// The transport that yielded the last event.
    last_reporter: TransportKind,
    /// Whose each link is, from `connect` or `accept` until `release`.
    owners: Box<[Option<TransportKind>]>,
    link_counts: [usize; KINDS],
    open: Kinds,
    /// Each transport's limits, or why it is not open.
    status: [Result<Properties, Error>; KINDS],
    worker: WorkerId,
    routes: Routes,
    epoll: Epoll,
    /// Serves `allocate_shared` if no member does.
    fallback_allocator: Allocator,
}

/// One of the built-in transports, as a worker has it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// Which.
    pub kind: TransportKind,
    /// What a typical link can do, or why the transport is unavailable.
    pub status: Result<Properties, Error>,
}

impl Transports {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let epoll = Epoll::new().map_err(system)?;
        let (mut members, mut open) = (Members::default(), Kinds::default());
        let mut status = [Err(Error::Unavailable("this transport is not enabled")); KINDS];
        for &kind in TransportKind::ALL.iter().filter(|kind| settings.enabled.contains(kind)) {
            match members.open(kind, settings) {
                Err(reason) if is_unavailable(kind, reason) => status[kind as usize] = Err(reason),
                other => other?,
            }
            with!(&members, kind, |member| {
                epoll.add(member.descriptor(), kind as u64, Interest::IN).map_err(system)?;
                (status[kind as usize], open) = (Ok(member.limits()), open.with(kind));
            });
        }
        let parts = open.filter_map(|kind| with!(&members, kind, |member| (kind, member.routes())));
        Ok(Self {
            routes: routing::pack(parts)?,
            members,
            schedule: Schedule::new(),
            last_reporter: FAST,
            owners: vec![None; settings.links].into(),
            link_counts: [0; KINDS],
            open,
            status,
            worker: settings.worker,
            epoll,
            fallback_allocator: Allocator::default(),
        })
    }

    /// The worker's one descriptor. Others may be added to it, with tokens from `u32::MAX` on.
    pub(crate) fn epoll(&self) -> &Epoll {
        &self.epoll
    }

    /// Each transport, with what a typical link can do or the reason why it is unavailable.
    pub fn list(&self) -> impl Iterator<Item = TransportInfo> {
        TransportKind::ALL
            .iter()
            .zip(self.status)
            .map(|(&kind, status)| TransportInfo { kind, status })
    }

    /// `len` zero bytes that peers on this host reach directly.
    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Buffer, Error> {
        { self.open }
            .find_map(|kind| with!(&mut self.members, kind, |member| member.allocate_shared(len))?)
            .unwrap_or_else(|| self.fallback_allocator.allocate(len))
    }

    /// What has gone wrong with UDP datagrams so far, if that transport is open.
    pub fn udp_counters(&self) -> Option<Counters> {
        self.members.udp_counters()
    }

    /// What `rc` or `ud` has done, if it is open.
    pub fn rdma_counters(&self, kind: TransportKind) -> Option<RdmaCounters> {
        self.members.rdma_counters(kind)
    }

    fn owner(&self, link: LinkId) -> Option<TransportKind> {
        *self.owners.get(link.index())?
    }

    fn assign(&mut self, link: LinkId, kind: TransportKind) {
        self.owners[link.index()] = Some(kind);
        self.link_counts[kind as usize] += 1;
        self.schedule.set_linked(kind, true);
        self.schedule.mark_active(kind);
    }

    fn unassign(&mut self, link: LinkId) {
        if let Some(kind) = self.owners.get_mut(link.index()).and_then(Option::take) {
            self.link_counts[kind as usize] -= 1;
            self.schedule.set_linked(kind, self.link_counts[kind as usize] != 0);
        }
    }

    /// One system call, unless something is ready or due.
    fn housekeep_members(&mut self, now_ns: u64) {
        for ready in self.epoll.ready::<16>() {
            if let Some(&kind) =
                usize::try_from(ready.token).ok().and_then(|at| TransportKind::ALL.get(at))
            {
                with!(&mut self.members, kind, |member| member.serve_descriptor(now_ns));
            }
        }
        let is_throttled = self.members.fast.as_ref().is_some_and(|fast| fast.is_active(now_ns));
        for kind in self.open {
            with!(&mut self.members, kind, |member| {
                if let Some(pace) = member.pace() {
                    pace.is_throttled = is_throttled;
                }
                member.housekeep(now_ns);
            });
            if capabilities(kind).scope != Scope::Worker {
                self.schedule.mark_active(kind);
            }
        }
        self.fallback_allocator.reclaim();
    }
}

/// Whether a transport's failure to open leaves the worker without it, rather than failing it.
fn is_unavailable(kind: TransportKind, reason: Error) -> bool {
    let forbidden = [Errno::PERM, Errno::ACCESS, Errno::NOSYS, Errno::AFNOSUPPORT];
    match reason {
        Error::System { code, .. } if capabilities(kind).may_be_forbidden => {
            forbidden.contains(&Errno::from_raw_os_error(code))
        }
        _ => matches!(reason, Error::Unavailable(_)),
    }
}

impl fmt::Debug for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.open).finish()
    }
}
