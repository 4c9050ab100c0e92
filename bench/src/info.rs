//! `info`: transports and devices, their limits, and why any is unavailable.

use std::io::Write;

use serde_json::{Value, json};
use spinwire::transport::Properties;
use spinwire::{
    Error, RdmaDevice, RdmaPort, TransportKind, Worker, rdma_devices, rdma_lockable_bytes,
};

use crate::failure::{Failure, Result};
use crate::report::size;

type Status = std::result::Result<Properties, Error>;

pub fn run(as_json: bool, out: &mut impl Write) -> Result {
    // A wrong `SPINWIRE_*` variable is no transport's fault.
    Worker::builder().transports([TransportKind::Loopback]).port(None).build()?;
    let transports: Vec<_> = TransportKind::ALL.iter().map(|&kind| (kind, status(kind))).collect();
    let cpus = spinwire_linux::allowed_cpus().map_err(Failure::system)?.len();
    let (version, devices) = (env!("CARGO_PKG_VERSION"), rdma_devices());
    if as_json {
        let object = json!({
            "version": version,
            "cpus": cpus,
            "transports": transports.iter().map(transport_json).collect::<Value>(),
            "rdma": {
                "devices": devices.iter().flatten().map(device_json).collect::<Value>(),
                "reason": devices.as_ref().err().map(Error::to_string),
                "lockable_bytes": rdma_lockable_bytes(),
            },
        });
        return Ok(writeln!(out, "{object}")?);
    }
    writeln!(out, "Spinwire {version}; CPUs: {cpus}\n\nTransports")?;
    for (kind, status) in &transports {
        match status {
            Ok(properties) => writeln!(out, "  {kind:4}  available: {}", describe(properties))?,
            Err(reason) => writeln!(out, "  {kind:4}  unavailable: {reason}")?,
        }
    }
    let lockable = rdma_lockable_bytes().map_or("unlimited".into(), size);
    writeln!(out, "\nRDMA\n  lockable memory (`ulimit -l`): {lockable}")?;
    match devices {
        Ok(devices) => devices.iter().try_for_each(|device| write_device(device, out)),
        Err(reason) => Ok(writeln!(out, "  no devices: {reason}")?),
    }
}

/// By a worker of its own, so that one transport's failure does not hide the others.
fn status(kind: TransportKind) -> Status {
    let worker = Worker::builder().transports([kind]).port(None).build()?;
    let info = worker.transport().list().find(|info| info.kind == kind);
    info.map_or(Err(Error::Unavailable("this build lacks it")), |info| info.status)
}

fn describe(properties: &Properties) -> String {
    let [frame, eager] = [properties.max_body, properties.eager_limit].map(|it| size(it as u64));
    let mut text = format!("frames of up to {frame}, eager messages of up to {eager}");
    if let Some(from) = direct_from(properties) {
        text += &format!(", direct copies from {}", size(from as u64));
    }
    if properties.shares_regions {
        text += ", native puts and gets";
    }
    text
}

fn direct_from(properties: &Properties) -> Option<usize> {
    Some(properties.expose_from).filter(|&from| from != usize::MAX)
}

fn transport_json((kind, status): &(TransportKind, Status)) -> Value {
    match status {
        Ok(properties) => json!({
            "name": kind.name(),
            "available": true,
            "max_frame_bytes": properties.max_body,
            "eager_limit_bytes": properties.eager_limit,
            "direct_from_bytes": direct_from(properties),
            "native_remote_memory": properties.shares_regions,
        }),
        Err(reason) => {
            json!({ "name": kind.name(), "available": false, "reason": reason.to_string() })
        }
    }
}

fn device_json(device: &RdmaDevice) -> Value {
    json!({
        "name": device.name,
        "max_queue_pairs": device.max_queue_pairs,
        "max_send_depth": device.max_send_depth,
        "max_receive_depth": device.max_receive_depth,
        "max_completions": device.max_completions,
        "max_reads": device.max_reads,
        "max_region_bytes": device.max_region_bytes,
        "atomics": device.atomics,
        "ports": device.ports.iter().map(port_json).collect::<Value>(),
    })
}

fn port_json(port: &RdmaPort) -> Value {
    let gids = port.gids.iter().map(|gid| {
        json!({ "index": gid.index, "address": gid.address.to_string(), "protocol": gid.protocol })
    });
    json!({
        "number": port.number,
        "active": port.active,
        "link_layer": port.link_layer,
        "lid": port.lid,
        "mtu_bytes": port.mtu_bytes,
        "max_message_bytes": port.max_message_bytes,
        "gids": gids.collect::<Value>(),
    })
}

fn write_device(device: &RdmaDevice, out: &mut impl Write) -> Result {
    let RdmaDevice { name, max_queue_pairs, max_send_depth, max_receive_depth, .. } = device;
    let RdmaDevice { max_completions, max_reads, atomics, .. } = device;
    let region = match device.max_region_bytes {
        u64::MAX => "any size".into(),
        bytes => format!("up to {}", size(bytes)),
    };
    writeln!(
        out,
        "  {name}: {max_queue_pairs} queue pairs, regions of {region}, atomics: {atomics}\n    \
         depths: {max_send_depth} sends, {max_receive_depth} receives, \
         {max_completions} completions, {max_reads} reads"
    )?;
    for port in &device.ports {
        let RdmaPort { number, link_layer, lid, mtu_bytes, .. } = port;
        let state = if port.active { "active" } else { "not active" };
        let longest = size(port.max_message_bytes as u64);
        writeln!(
            out,
            "    port {number}: {state}, {link_layer}, LID {lid}, MTU {mtu_bytes}, \
             messages of up to {longest}"
        )?;
        for gid in &port.gids {
            writeln!(out, "      GID {}: {} ({})", gid.index, gid.address, gid.protocol)?;
        }
    }
    Ok(())
}
