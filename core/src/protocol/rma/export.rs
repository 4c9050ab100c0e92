//! The owner's side of attaching: which regions a link's peer can reach without us.
//!
//! Exports belong to the link, since after a forced close the peer can write until it notices.

use super::SLOTS;
use crate::protocol::Connection;
use crate::state::{EndpointEntry, PendingControl, RegionId, Regions};
use crate::transport::Transport;
use crate::types::{Error, Refusal};
use crate::wire::Frame;

/// Each but the first two pins its region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Export {
    #[default]
    Free,
    /// The peer waits to hear about the region of this name.
    Requested(u64),
    Attached(RegionId),
    /// The peer must be asked to detach.
    Deregistered(RegionId),
    Detaching(RegionId),
}

#[derive(Default)]
pub(crate) struct Exports([Export; SLOTS]);

impl Exports {
    pub fn on_attach(
        &mut self,
        endpoint: &mut EndpointEntry,
        slot: u8,
        region: u64,
    ) -> Result<(), Error> {
        let Some(export @ Export::Free) = self.0.get_mut(usize::from(slot)) else {
            return Err(Error::Protocol("it attaches in a slot that is not free"));
        };
        *export = Export::Requested(region);
        endpoint.raise_control(PendingControl::ATTACHMENTS);
        Ok(())
    }

    pub fn on_detached(&mut self, regions: &mut Regions, slot: u8) -> Result<(), Error> {
        let Some(export @ &mut Export::Detaching(region)) = self.0.get_mut(usize::from(slot))
        else {
            return Err(Error::Protocol("it detached a region without being asked"));
        };
        *export = Export::Free;
        regions.unpin(region);
        Ok(())
    }

    /// Sends each `Attached` and `DetachRequest` that is due.
    pub fn send_frames<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        regions: &mut Regions,
    ) -> Result<(), Refusal> {
        for (slot, export) in (0..).zip(&mut self.0) {
            match *export {
                Export::Requested(name) => *export = share(connection, regions, slot, name)?,
                Export::Deregistered(region) => {
                    connection.send_frame(Frame::DetachRequest { slot }, false)?;
                    *export = Export::Detaching(region);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Marks a region that has been deregistered, and says in how many slots it is attached.
    pub fn withdraw(&mut self, region: RegionId) -> u32 {
        let attached = self.0.iter_mut().filter(|export| **export == Export::Attached(region));
        attached.map(|export| *export = Export::Deregistered(region)).count() as u32
    }

    /// The link was released, so its peer can reach nothing any more.
    pub fn end(&mut self, regions: &mut Regions) {
        for export in core::mem::take(self).0 {
            if let Export::Attached(region)
            | Export::Deregistered(region)
            | Export::Detaching(region) = export
            {
                regions.unpin(region);
            }
        }
    }
}

/// Tells the peer how it can reach a region, or that it cannot.
fn share<T: Transport>(
    connection: &mut Connection<T>,
    regions: &mut Regions,
    slot: u8,
    name: u64,
) -> Result<Export, Refusal> {
    let link = connection.endpoint.link();
    let shared = regions
        .lookup(name)
        .filter(|&region| regions[region].is_with_transport())
        .and_then(|region| Some((region, connection.transport.share(link, region)?)));
    let grant = shared.map(|(region, (window, access))| {
        (window, regions[region].span().raw().len() as u64, access & regions[region].access)
    });
    connection.send_frame(Frame::Attached { slot, grant }, false)?;
    let Some((region, _)) = shared else { return Ok(Export::Free) };
    regions.pin(region);
    Ok(Export::Attached(region))
}
