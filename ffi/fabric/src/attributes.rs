//! What the provider offers, fitted to what a program asks for.
//!
//! Each function takes hints, in which zero means "no wish", or says why it cannot meet them.

use std::fmt::Display;
use std::ptr::null_mut;

use crate::abi::*;
use crate::memory::{IOV_LIMIT, MAX_BYTES};
use crate::wire::PROTOCOL_VERSION;

pub type Fitted<T> = Result<T, String>;

pub const INJECT_BYTES: usize = spinwire::MIN_IMMEDIATE_BYTES;
pub const ERROR_TEXT_BYTES: usize = 256;
/// Queues grow, so a stated size is only a hint of what is sensible.
pub const QUEUE_SIZE: usize = 1 << 16;

/// The completion levels that take more than a reusable buffer.
pub const LATE_COMPLETION: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// The flags that an endpoint may give its operations by default.
pub const DEFAULT_TRANSMIT_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | LATE_COMPLETION;
pub const DEFAULT_RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const MESSAGE_DIRECTIONS: u64 = FI_SEND | FI_RECV;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
pub const REMOTE_ACCESS: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
const ONE_SIDED_DIRECTIONS: u64 = FI_READ | FI_WRITE | REMOTE_ACCESS;
const TRANSMIT: u64 = MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
const RECEIVE: u64 =
    MESSAGES | ONE_SIDED | FI_RECV | REMOTE_ACCESS | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
const DOMAIN: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
/// Open MPI asks for the last as if it were a capability.
const CAPABILITIES: u64 = TRANSMIT | RECEIVE | DOMAIN | FI_REMOTE_CQ_DATA;

/// The orders that cost nothing. The others hold only for an endpoint that asks for them.
pub const FREE_ORDERS: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
const ORDERS: u64 = FREE_ORDERS
    | FI_ORDER_STRICT
    | FI_ORDER_RMA_RAR
    | FI_ORDER_RMA_RAW
    | FI_ORDER_RMA_WAR
    | FI_ORDER_RMA_WAW;

/// Memory is the only limit on objects, so this too is a hint.
const OBJECTS: usize = 1 << 10;
const REGIONS: usize = 1 << 20;
/// Alternating bits: 64 fields of one bit, so any mask works.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
const PROTOCOL: u32 = FI_PROV_SPECIFIC | u32::from_be_bytes(*b"\0spw");

/// Bits that the provider lacks and programs ask for, so that a refusal can name them.
const MISSING_CAPABILITIES: [(u32, &str); 10] = [
    (5, "FI_MULTICAST"),
    (6, "FI_COLLECTIVE"),
    (20, "FI_TRIGGER"),
    (41, "FI_AV_USER_ID"),
    (47, "FI_HMEM"),
    (49, "FI_RMA_PMEM"),
    (50, "FI_SOURCE_ERR"),
    (53, "FI_SHARED_AV"),
    (56, "FI_RMA_EVENT"),
    (58, "FI_NAMED_RX_CTX"),
];

fn subset(field: &str, wanted: u64, offered: u64) -> Fitted<u64> {
    let missing = wanted & !offered;
    if missing == 0 {
        return Ok(wanted);
    }
    let named = MISSING_CAPABILITIES
        .iter()
        .filter(|(bit, _)| field.ends_with("caps") && missing >> bit & 1 != 0);
    let names: String = named.map(|(_, name)| format!(" ({name})")).collect();
    Err(format!("{field} has the bits {missing:#x}{names}, which are not offered"))
}

fn at_most<T: PartialOrd + Display>(field: &str, wanted: T, limit: T) -> Fitted<T> {
    if wanted <= limit {
        Ok(limit)
    } else {
        Err(format!("{field} is {wanted}, and the limit is {limit}"))
    }
}

fn exactly(field: &str, wanted: u32, offered: u32, name: &str) -> Fitted<u32> {
    match wanted == 0 || wanted == offered {
        true => Ok(offered),
        false => Err(format!("{field} is {wanted}, and only {name} is offered")),
    }
}

fn or<T: Default + PartialEq>(wanted: T, default: T) -> T {
    if wanted == T::default() { default } else { wanted }
}

/// Checks a field of some hints against a limit, under the field's name.
macro_rules! check {
    ($check:ident, $hints:ident.$field:ident, $($offered:expr),+) => {
        $check(concat!(stringify!($hints), "->", stringify!($field)), $hints.$field, $($offered),+)?
    };
}

/// What changes an endpoint's behaviour or costs time is on only if it is asked for.
pub fn capabilities(wanted: u64) -> Fitted<u64> {
    let mut granted = subset("caps", or(wanted, CAPABILITIES & !FI_REMOTE_CQ_DATA), CAPABILITIES)?;
    if granted & (MESSAGES | ONE_SIDED) == 0 {
        granted |= MESSAGES | if granted & ONE_SIDED_DIRECTIONS != 0 { ONE_SIDED } else { 0 };
    }
    for (kinds, directions) in [(MESSAGES, MESSAGE_DIRECTIONS), (ONE_SIDED, ONE_SIDED_DIRECTIONS)] {
        if granted & kinds != 0 {
            granted |= or(granted & directions, directions);
        }
    }
    Ok(granted | DOMAIN)
}

/// A program that asks for nothing at all is shown every order.
pub fn order(transmit: u64, receive: u64, wanted_capabilities: u64) -> Fitted<u64> {
    let wanted = subset("msg_order", transmit | receive, ORDERS)?;
    Ok(if wanted | wanted_capabilities == 0 { ORDERS } else { wanted | FREE_ORDERS })
}

pub fn transmit(tx_attr: fi_tx_attr, capabilities: u64, msg_order: u64) -> Fitted<fi_tx_attr> {
    check!(subset, tx_attr.caps, CAPABILITIES);
    Ok(fi_tx_attr {
        caps: capabilities & TRANSMIT,
        mode: 0,
        op_flags: check!(subset, tx_attr.op_flags, DEFAULT_TRANSMIT_FLAGS),
        msg_order,
        comp_order: check!(subset, tx_attr.comp_order, 0),
        inject_size: check!(at_most, tx_attr.inject_size, INJECT_BYTES),
        size: tx_attr.size.max(QUEUE_SIZE),
        iov_limit: check!(at_most, tx_attr.iov_limit, IOV_LIMIT),
        rma_iov_limit: check!(at_most, tx_attr.rma_iov_limit, IOV_LIMIT),
        tclass: tx_attr.tclass,
    })
}

pub fn receive(rx_attr: fi_rx_attr, capabilities: u64, msg_order: u64) -> Fitted<fi_rx_attr> {
    check!(subset, rx_attr.caps, CAPABILITIES);
    Ok(fi_rx_attr {
        caps: capabilities & RECEIVE,
        mode: 0,
        op_flags: check!(subset, rx_attr.op_flags, DEFAULT_RECEIVE_FLAGS),
        msg_order,
        comp_order: check!(subset, rx_attr.comp_order, 0),
        total_buffered_recv: rx_attr.total_buffered_recv,
        size: rx_attr.size.max(QUEUE_SIZE),
        iov_limit: check!(at_most, rx_attr.iov_limit, IOV_LIMIT),
    })
}

pub fn endpoint(ep_attr: fi_ep_attr) -> Fitted<fi_ep_attr> {
    Ok(fi_ep_attr {
        r#type: exactly("ep_attr->type", ep_attr.r#type, FI_EP_RDM, "FI_EP_RDM")?,
        protocol: check!(exactly, ep_attr.protocol, PROTOCOL, "the provider's own"),
        protocol_version: check!(at_most, ep_attr.protocol_version, PROTOCOL_VERSION),
        max_msg_size: check!(at_most, ep_attr.max_msg_size, MAX_BYTES),
        msg_prefix_size: 0,
        max_order_raw_size: ep_attr.max_order_raw_size.max(MAX_BYTES),
        max_order_war_size: ep_attr.max_order_war_size.max(MAX_BYTES),
        max_order_waw_size: ep_attr.max_order_waw_size.max(MAX_BYTES),
        mem_tag_format: or(ep_attr.mem_tag_format, ANY_TAG_FORMAT),
        tx_ctx_cnt: check!(at_most, ep_attr.tx_ctx_cnt, 1),
        rx_ctx_cnt: check!(at_most, ep_attr.rx_ctx_cnt, 1),
        auth_key_size: check!(at_most, ep_attr.auth_key_size, 0),
        auth_key: 0,
    })
}

/// All but the name, which the caller allocates.
pub fn domain(domain_attr: fi_domain_attr, api_version: u32) -> Fitted<fi_domain_attr> {
    check!(subset, domain_attr.caps, DOMAIN);
    check!(at_most, domain_attr.av_type, FI_AV_TABLE);
    check!(at_most, domain_attr.threading, FI_THREAD_ENDPOINT);
    Ok(fi_domain_attr {
        domain: domain_attr.domain,
        name: null_mut(),
        threading: or(domain_attr.threading, FI_THREAD_SAFE),
        // Every control operation ends within its call, which suits every model.
        control_progress: or(domain_attr.control_progress, FI_PROGRESS_AUTO),
        data_progress: check!(
            exactly,
            domain_attr.data_progress,
            FI_PROGRESS_MANUAL,
            "FI_PROGRESS_MANUAL"
        ),
        resource_mgmt: FI_RM_ENABLED,
        av_type: or(domain_attr.av_type, FI_AV_TABLE),
        mr_mode: match domain_attr.mr_mode {
            mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
            _ if api_version < version(1, 5) => FI_MR_SCALABLE,
            // An RDMA adapter pins a region, so a program that can do without gaps should.
            modes => modes & FI_MR_ALLOCATED,
        },
        mr_key_size: check!(at_most, domain_attr.mr_key_size, size_of::<u64>()),
        cq_data_size: check!(at_most, domain_attr.cq_data_size, size_of::<u32>()),
        cq_cnt: domain_attr.cq_cnt.max(OBJECTS),
        ep_cnt: domain_attr.ep_cnt.max(OBJECTS),
        tx_ctx_cnt: domain_attr.tx_ctx_cnt.max(OBJECTS),
        rx_ctx_cnt: domain_attr.rx_ctx_cnt.max(OBJECTS),
        max_ep_tx_ctx: check!(at_most, domain_attr.max_ep_tx_ctx, 1),
        max_ep_rx_ctx: check!(at_most, domain_attr.max_ep_rx_ctx, 1),
        max_ep_stx_ctx: check!(at_most, domain_attr.max_ep_stx_ctx, 0),
        max_ep_srx_ctx: check!(at_most, domain_attr.max_ep_srx_ctx, 0),
        cntr_cnt: domain_attr.cntr_cnt.max(OBJECTS),
        mr_iov_limit: check!(at_most, domain_attr.mr_iov_limit, 1),
        caps: DOMAIN,
        mode: 0,
        auth_key: 0,
        auth_key_size: check!(at_most, domain_attr.auth_key_size, 0),
        max_err_data: ERROR_TEXT_BYTES,
        mr_cnt: check!(at_most, domain_attr.mr_cnt, REGIONS),
        tclass: domain_attr.tclass,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capability_that_changes_matching_is_on_only_if_asked_for() {
        assert_eq!(capabilities(FI_TAGGED), Ok(FI_TAGGED | MESSAGE_DIRECTIONS | DOMAIN));
        assert_eq!(capabilities(FI_RECV | FI_SOURCE), Ok(MESSAGES | FI_RECV | FI_SOURCE | DOMAIN));
        assert_eq!(capabilities(0).map(|all| all & RECEIVE), Ok(RECEIVE));
    }

    #[test]
    fn directions_of_one_kind_do_not_restrict_the_other() {
        let wanted = FI_MSG | FI_SEND | FI_RMA;
        assert_eq!(capabilities(wanted), Ok(wanted | ONE_SIDED_DIRECTIONS | DOMAIN));
    }

    #[test]
    fn any_capability_that_is_not_offered_finds_no_match() {
        let matched = (0..64).filter(|bit| capabilities(FI_MSG | 1 << bit).is_ok());
        let offered = [1, 2, 3, 4, 8, 9, 10, 11, 12, 13, 16, 17, 21, 51, 52, 57, 59];
        assert_eq!(matched.collect::<Vec<_>>(), offered);
    }
}
