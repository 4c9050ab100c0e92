//! What the provider offers, fitted to what a program asks for.
//!
//! Each function takes hints, in which zero means "no wish", and gives `None` if it cannot meet them.

use std::ptr::null_mut;

use crate::abi::*;

pub const INJECT_BYTES: usize = spinwire::MIN_IMMEDIATE_BYTES;
/// The flags that a send may have, and those that it may have by default.
pub const SEND_FLAGS: u64 = DEFAULT_SEND_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE;
const DEFAULT_SEND_FLAGS: u64 = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | LATE_COMPLETION;
/// The completion levels that take more than a reusable buffer.
pub const LATE_COMPLETION: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

const KINDS: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RECEIVE_ONLY: u64 = FI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
/// Open MPI asks for this flag as if it were a capability.
const CAPABILITIES: u64 = KINDS | DIRECTIONS | REACH | RECEIVE_ONLY | FI_REMOTE_CQ_DATA;

/// Queues grow, so a stated size is only a hint of what is sensible.
const QUEUE_SIZE: usize = 1 << 16;
const OBJECTS: usize = 1 << 10;
pub const ERROR_TEXT_BYTES: usize = 256;
/// Alternating bits: 64 fields of one bit, so any mask works.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
const PROTOCOL: u32 = FI_PROV_SPECIFIC | u32::from_be_bytes(*b"\0spw");

fn subset(wanted: u64, offered: u64) -> Option<u64> {
    (wanted & !offered == 0).then_some(wanted)
}

fn at_most<T: PartialOrd>(wanted: T, limit: T) -> Option<T> {
    (wanted <= limit).then_some(limit)
}

fn exactly(wanted: u32, offered: u32) -> Option<u32> {
    (wanted == 0 || wanted == offered).then_some(offered)
}

fn or<T: Default + PartialEq>(wanted: T, default: T) -> T {
    if wanted == T::default() { default } else { wanted }
}

/// What changes an endpoint's behaviour or costs time is on only if it is asked for.
pub fn capabilities(wanted: u64) -> Option<u64> {
    let wanted = subset(or(wanted, CAPABILITIES & !FI_REMOTE_CQ_DATA), CAPABILITIES)?;
    Some(wanted | or(wanted & KINDS, KINDS) | or(wanted & DIRECTIONS, DIRECTIONS) | REACH)
}

pub fn transmit(hints: fi_tx_attr, capabilities: u64) -> Option<fi_tx_attr> {
    subset(hints.caps, CAPABILITIES)?;
    subset(hints.msg_order, FI_ORDER_SAS)?;
    Some(fi_tx_attr {
        caps: capabilities & !RECEIVE_ONLY,
        mode: 0,
        op_flags: subset(hints.op_flags, DEFAULT_SEND_FLAGS)?,
        msg_order: FI_ORDER_SAS,
        comp_order: subset(hints.comp_order, 0)?,
        inject_size: at_most(hints.inject_size, INJECT_BYTES)?,
        size: hints.size.max(QUEUE_SIZE),
        iov_limit: at_most(hints.iov_limit, 1)?,
        rma_iov_limit: at_most(hints.rma_iov_limit, 0)?,
        tclass: 0,
    })
}

pub fn receive(hints: fi_rx_attr, capabilities: u64) -> Option<fi_rx_attr> {
    subset(hints.caps, CAPABILITIES)?;
    subset(hints.msg_order, FI_ORDER_SAS)?;
    Some(fi_rx_attr {
        caps: capabilities & !FI_SEND,
        mode: 0,
        op_flags: subset(hints.op_flags, FI_COMPLETION)?,
        msg_order: FI_ORDER_SAS,
        comp_order: subset(hints.comp_order, 0)?,
        total_buffered_recv: hints.total_buffered_recv,
        size: hints.size.max(QUEUE_SIZE),
        iov_limit: at_most(hints.iov_limit, 1)?,
    })
}

pub fn endpoint(hints: fi_ep_attr) -> Option<fi_ep_attr> {
    Some(fi_ep_attr {
        r#type: exactly(hints.r#type, FI_EP_RDM)?,
        protocol: exactly(hints.protocol, PROTOCOL)?,
        protocol_version: at_most(hints.protocol_version, 1)?,
        max_msg_size: at_most(hints.max_msg_size, isize::MAX as usize)?,
        msg_prefix_size: 0,
        max_order_raw_size: at_most(hints.max_order_raw_size, 0)?,
        max_order_war_size: at_most(hints.max_order_war_size, 0)?,
        max_order_waw_size: at_most(hints.max_order_waw_size, 0)?,
        mem_tag_format: or(hints.mem_tag_format, ANY_TAG_FORMAT),
        tx_ctx_cnt: at_most(hints.tx_ctx_cnt, 1)?,
        rx_ctx_cnt: at_most(hints.rx_ctx_cnt, 1)?,
        auth_key_size: at_most(hints.auth_key_size, 0)?,
        auth_key: null_mut(),
    })
}

/// All but the name, which the caller allocates.
pub fn domain(hints: fi_domain_attr, api_version: u32) -> Option<fi_domain_attr> {
    subset(hints.caps, REACH)?;
    at_most(hints.av_type, FI_AV_TABLE)?;
    Some(fi_domain_attr {
        domain: hints.domain,
        name: null_mut(),
        threading: exactly(hints.threading, FI_THREAD_DOMAIN)?,
        // Every control operation ends within its call, which suits both models.
        control_progress: or(hints.control_progress, FI_PROGRESS_AUTO),
        data_progress: exactly(hints.data_progress, FI_PROGRESS_MANUAL)?,
        resource_mgmt: FI_RM_ENABLED,
        av_type: or(hints.av_type, FI_AV_TABLE),
        mr_mode: match hints.mr_mode {
            FI_MR_BASIC | FI_MR_SCALABLE => hints.mr_mode,
            _ if api_version < version(1, 5) => FI_MR_SCALABLE,
            _ => 0,
        },
        mr_key_size: 0,
        cq_data_size: at_most(hints.cq_data_size, size_of::<u32>())?,
        cq_cnt: at_most(hints.cq_cnt, OBJECTS)?,
        ep_cnt: at_most(hints.ep_cnt, OBJECTS)?,
        tx_ctx_cnt: at_most(hints.tx_ctx_cnt, OBJECTS)?,
        rx_ctx_cnt: at_most(hints.rx_ctx_cnt, OBJECTS)?,
        max_ep_tx_ctx: at_most(hints.max_ep_tx_ctx, 1)?,
        max_ep_rx_ctx: at_most(hints.max_ep_rx_ctx, 1)?,
        max_ep_stx_ctx: at_most(hints.max_ep_stx_ctx, 0)?,
        max_ep_srx_ctx: at_most(hints.max_ep_srx_ctx, 0)?,
        cntr_cnt: at_most(hints.cntr_cnt, 0)?,
        mr_iov_limit: at_most(hints.mr_iov_limit, 0)?,
        caps: REACH,
        mode: 0,
        auth_key: null_mut(),
        auth_key_size: at_most(hints.auth_key_size, 0)?,
        max_err_data: ERROR_TEXT_BYTES,
        mr_cnt: at_most(hints.mr_cnt, 0)?,
        tclass: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capability_that_changes_matching_is_on_only_if_asked_for() {
        assert_eq!(capabilities(FI_TAGGED), Some(FI_TAGGED | DIRECTIONS | REACH));
        assert_eq!(capabilities(FI_RECV | FI_SOURCE), Some(KINDS | FI_RECV | FI_SOURCE | REACH));
        assert_eq!(capabilities(0).map(|all| all & RECEIVE_ONLY), Some(RECEIVE_ONLY));
    }

    #[test]
    fn any_capability_that_is_not_offered_finds_no_match() {
        let matched = (0..64).filter(|bit| capabilities(FI_MSG | 1 << bit).is_some());
        assert_eq!(matched.collect::<Vec<_>>(), [1, 3, 10, 11, 17, 51, 52, 57, 59]);
    }
}
