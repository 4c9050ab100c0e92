//! The C structures and constants, under their C names. `layout` checks each against the headers.

#![allow(non_camel_case_types, unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

/// A structure for which all zeros is a valid value.
pub(super) trait Zeroed {
    const ZERO: Self;
}

/// Declares structures and lists their layouts. `as "a.b"` gives a field's path in C, and `as ""`
/// marks bytes that are not used here. One marked `start` has further fields in C, so it is only
/// ever reached through the library's pointers.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident $(as $path:literal)?: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(super) struct $name { $(pub(super) $field: $type,)* }

            impl Zeroed for $name {
                // SAFETY: every field is made of integers, raw pointers and optional functions.
                const ZERO: Self = unsafe { std::mem::zeroed() };
            }
        )*

        #[cfg(test)]
        pub(super) const STRUCTURES: &[super::layout::Structure] = &[$(super::layout::Structure {
            name: stringify!($name),
            extent: stringify!($extent),
            size: size_of::<$name>(),
            fields: &[$((
                [$($path,)? stringify!($field)][0],
                std::mem::offset_of!($name, $field),
                size_of::<$type>(),
            )),*],
        }),*];
    };
}

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub(super) const $name: u32 = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

type Post<Queue, Request> =
    Option<unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int>;

structures! {
    start ibv_device {
        operations as "": [usize; 2], node_type: u32, transport_type: u32, name: [c_char; 64],
    }
    start ibv_context {
        device: *mut ibv_device,
        before_poll as "": [usize; 11],
        poll_cq as "ops.poll_cq":
            Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq as "ops.req_notify_cq":
            Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        before_receive as "": [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Post<ibv_srq, ibv_recv_wr>,
        before_send as "": [usize; 4],
        post_send as "ops.post_send": Post<ibv_qp, ibv_send_wr>,
        after_send as "": [usize; 6],
        cmd_fd: c_int, async_fd: c_int,
    }
    whole ibv_device_attr {
        fw_ver: [c_char; 64], guids as "": [u64; 2], max_mr_size: u64, page_size_cap: u64,
        vendor as "": [u32; 3], max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32,
        max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32,
        responder as "": [u32; 2], max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32,
        atomic_cap: u32, other_services as "": [u32; 11], max_srq: u32, max_srq_wr: u32,
        max_srq_sge: u32, max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    whole ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32,
        max_msg_sz: u32, violations as "": [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16,
        physical as "": [u8; 8], link_layer: u8, flags: u8, port_cap_flags2: u16,
    }
    whole ibv_gid_entry {
        gid: [u64; 2], gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32,
    }
    whole ibv_async_event { element: *mut c_void, event_type: u32, }
    start ibv_pd { context: *mut ibv_context, }
    start ibv_ah { context: *mut ibv_context, }
    start ibv_srq { context: *mut ibv_context, }
    start ibv_comp_channel { context: *mut ibv_context, fd: c_int, }
    start ibv_cq { context: *mut ibv_context, }
    start ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32,
        lkey: u32, rkey: u32,
    }
    start ibv_qp {
        context: *mut ibv_context, parents as "": [usize; 5], handle: u32, qp_num: u32,
    }
    whole ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8,
    }
    whole ibv_global_route {
        dgid: [u64; 2], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }
    whole ibv_grh { route as "": u64, sgid: [u64; 2], dgid: [u64; 2], }
    whole ibv_srq_init_attr {
        srq_context: *mut c_void, max_wr as "attr.max_wr": u32, max_sge as "attr.max_sge": u32,
        srq_limit as "attr.srq_limit": u32,
    }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }
    whole ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16,
        draining as "": [u8; 2], max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alternate as "": [u8; 2],
        rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32, }
    whole ibv_recv_wr {
        wr_id: u64, next: *mut ibv_recv_wr, sg_list: *const ibv_sge, num_sge: c_int,
    }
    whole ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: Destination, other_services as "": [u64; 7],
    }
    whole rdma_event_channel { fd: c_int, }
    start rdma_cm_id {
        verbs: *mut ibv_context, channel: *mut rdma_event_channel, context: usize, qp: *mut ibv_qp,
        source as "route.addr.src_storage": libc::sockaddr_storage,
        destination as "route.addr.dst_storage": libc::sockaddr_storage,
        gids as "route.addr.addr": [u64; 5], path_rec as "route.path_rec": usize,
        num_paths as "": usize, ps: u32, port_num: u8,
    }
    whole rdma_conn_param {
        private_data: *const u8, private_data_len: u8, responder_resources: u8,
        initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8,
        qp_num: u32,
    }
    whole rdma_ud_param {
        private_data: *const u8, private_data_len: u8, ah_attr: ibv_ah_attr, qp_num: u32, qkey: u32,
    }
    whole rdma_cm_event {
        id: *mut rdma_cm_id, listen_id: *mut rdma_cm_id, event: u32, status: c_int,
        param: EventParameters,
    }
}

/// The union `ibv_send_wr.wr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union Destination {
    pub(super) rdma: RdmaDestination,
    pub(super) atomic: AtomicDestination,
    pub(super) ud: DatagramDestination,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RdmaDestination {
    pub(super) remote_addr: u64,
    pub(super) rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct AtomicDestination {
    pub(super) remote_addr: u64,
    pub(super) compare_add: u64,
    pub(super) swap: u64,
    pub(super) rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct DatagramDestination {
    pub(super) ah: *mut ibv_ah,
    pub(super) remote_qpn: u32,
    pub(super) remote_qkey: u32,
}

/// The union `rdma_cm_event.param`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union EventParameters {
    pub(super) conn: rdma_conn_param,
    pub(super) ud: rdma_ud_param,
}

constants! {
    IBV_TRANSPORT_IB = 0,
    IBV_ATOMIC_HCA = 1, IBV_ATOMIC_GLOB = 2,
    IBV_PORT_ACTIVE = 4, IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1,
    IBV_MTU_256 = 1, IBV_MTU_4096 = 5,
    IBV_GID_TYPE_ROCE_V1 = 1, IBV_GID_TYPE_ROCE_V2 = 2,

    IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2,
    IBV_EVENT_QP_ACCESS_ERR = 3, IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_PORT_ERR = 10,
    IBV_EVENT_SRQ_ERR = 14, IBV_EVENT_QP_LAST_WQE_REACHED = 16,

    IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
    IBV_ACCESS_REMOTE_ATOMIC = 8,

    IBV_WC_SUCCESS = 0, IBV_WC_WR_FLUSH_ERR = 5, IBV_WC_REM_INV_REQ_ERR = 9,
    IBV_WC_REM_ACCESS_ERR = 10, IBV_WC_RETRY_EXC_ERR = 12, IBV_WC_RNR_RETRY_EXC_ERR = 13,
    IBV_WC_WITH_IMM = 2,

    IBV_QPT_RC = 2, IBV_QPT_UD = 4,
    IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
    IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4,
    IBV_QP_PORT = 1 << 5, IBV_QP_QKEY = 1 << 6, IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8,
    IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10, IBV_QP_RNR_RETRY = 1 << 11,
    IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13, IBV_QP_MIN_RNR_TIMER = 1 << 15,
    IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17, IBV_QP_DEST_QPN = 1 << 20,

    IBV_WR_RDMA_WRITE = 0, IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ = 4,
    IBV_WR_ATOMIC_CMP_AND_SWP = 5, IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
    IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,

    RDMA_PS_TCP = 0x106, RDMA_PS_UDP = 0x111, RDMA_UDP_QKEY = 0x0123_4567,
    RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ADDR_ERROR = 1,
    RDMA_CM_EVENT_ROUTE_RESOLVED = 2, RDMA_CM_EVENT_ROUTE_ERROR = 3,
    RDMA_CM_EVENT_CONNECT_REQUEST = 4, RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
    RDMA_CM_EVENT_CONNECT_ERROR = 6, RDMA_CM_EVENT_UNREACHABLE = 7, RDMA_CM_EVENT_REJECTED = 8,
    RDMA_CM_EVENT_ESTABLISHED = 9, RDMA_CM_EVENT_DISCONNECTED = 10,
    RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
}
