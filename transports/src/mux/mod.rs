//! All the built-in transports behind one `Transport`.

mod dispatch;
mod kinds;
mod members;
mod routing;
#[cfg(test)]
mod tests;
mod turns;

use std::fmt;

use spinwire_core::datagram::Counters;
use spinwire_core::transport::{LinkId, Properties, Routes, Transport};
use spinwire_core::{Buffer, Error, WorkerId};
use spinwire_linux::{Epoll, Errno, Interest};

use self::kinds::Kinds;
use self::members::{Members, with};
use self::turns::Turns;
use crate::common::{Member, Settings, TransportKind, system};
use crate::rdma::RdmaCounters;
use crate::shareable::Allocator;

const KINDS: usize = TransportKind::ALL.len();

/// The built-in transports, as the one transport of a ready-made worker.
///
/// A peer is reached by the first of `self`, `shm`, `rc`, `tcp`, `udp` and `ud` that works. Shared
/// memory is on the inlined fast path; another transport costs time only while it has links.
pub struct Transports {
    members: Members,
    turns: Turns,
    /// The transport that yielded the last event.
    speaker: TransportKind,
    /// Whose each link is, from `connect` or `accept` until `release`.
    owners: Box<[Option<TransportKind>]>,
    link_counts: [usize; KINDS],
    open: Kinds,
    /// Each transport's limits, or why it is not open.
    status: [Result<Properties, Error>; KINDS],
    worker: WorkerId,
    routes: Routes,
    epoll: Epoll,
    /// Serves a worker that has no shared-memory transport to lend its segments.
    unlent: Allocator,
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
                Err(reason) if is_absence(kind, reason) => status[kind as usize] = Err(reason),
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
            turns: Turns::new(),
            speaker: TransportKind::Shm,
            owners: vec![None; settings.links].into(),
            link_counts: [0; KINDS],
            open,
            status,
            worker: settings.worker,
            epoll,
            unlent: Allocator::default(),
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
        self.members.shm.as_mut().map_or(&mut self.unlent, |shm| &mut shm.allocator).allocate(len)
    }

    /// What has gone wrong with UDP datagrams so far, if that transport is open.
    pub fn udp_counters(&self) -> Option<Counters> {
        self.members.udp.as_ref().map(|udp| udp.counters())
    }

    /// What `rc` or `ud` has done, if it is open.
    pub fn rdma_counters(&self, kind: TransportKind) -> Option<RdmaCounters> {
        match kind {
            TransportKind::Rc => self.members.rc.as_ref().map(|rc| rc.counters()),
            TransportKind::Ud => self.members.ud.as_deref().map(crate::rdma::ud::counters),
            _ => None,
        }
    }

    #[inline]
    fn owner(&self, link: LinkId) -> Option<TransportKind> {
        *self.owners.get(link.index())?
    }

    fn assign(&mut self, link: LinkId, kind: TransportKind) {
        self.owners[link.index()] = Some(kind);
        self.link_counts[kind as usize] += 1;
        self.turns.linked = self.turns.linked.with(kind);
        self.turns.stir(kind);
    }

    fn unassign(&mut self, link: LinkId) {
        if let Some(kind) = self.owners.get_mut(link.index()).and_then(Option::take) {
            self.link_counts[kind as usize] -= 1;
            if self.link_counts[kind as usize] == 0 {
                self.turns.linked = self.turns.linked.without(kind);
            }
        }
    }

    /// One system call, unless something is ready or due.
    fn keep_house(&mut self, now_ns: u64) {
        for ready in self.epoll.ready::<16>() {
            if let Some(&kind) =
                usize::try_from(ready.token).ok().and_then(|at| TransportKind::ALL.get(at))
            {
                with!(&mut self.members, kind, |member| member.serve_descriptor(now_ns));
            }
        }
        let shm_is_active = self.members.shm.as_ref().is_some_and(|shm| shm.is_active(now_ns));
        for kind in self.open {
            with!(&mut self.members, kind, |member| {
                member.set_beside_shm(shm_is_active);
                member.housekeep(now_ns);
            });
            if kind != TransportKind::Loopback {
                self.turns.stir(kind);
            }
        }
        self.unlent.reclaim();
    }
}

/// Whether a transport's failure to open leaves the worker without it, rather than failing it. A
/// sandbox may forbid what shared memory needs.
fn is_absence(kind: TransportKind, reason: Error) -> bool {
    let forbidden = [Errno::PERM, Errno::ACCESS, Errno::NOSYS, Errno::AFNOSUPPORT];
    match reason {
        Error::System { code, .. } if kind == TransportKind::Shm => {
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
