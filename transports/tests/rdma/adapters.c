/* Stands in for libibverbs, with devices that answer as some real ones do. Nothing is ever sent. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

static struct adapter {
    struct ibv_device device;
    int shared_receive_queues, lid, inline_bytes;
} adapters[] = {
    {{.name = "efa", .transport_type = IBV_TRANSPORT_UNKNOWN}, 0, 0, 32},
    {{.name = "e810"}, 0, 1, 101},
    {{.name = "bnxt_re"}, 64, 0, 96},
    {{.name = "irdma_with_srq"}, 64, 1, 101},
    {{.name = "refuses_all"}, 64, 0, -1},
};
enum { ADAPTERS = sizeof adapters / sizeof *adapters };

static struct adapter *adapter_of(struct ibv_context *context) { return (struct adapter *)context->device; }

/* A call that succeeds may leave anything in errno. */
static void *make(size_t bytes, struct ibv_context *context) {
    struct ibv_context **object = calloc(1, bytes);
    *object = context;
    errno = ENOENT;
    return object;
}

static int poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *wc) { return 0; }
static int post_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    int is_too_long = (int)wr->sg_list->length > adapter_of(qp->context)->inline_bytes;
    return wr->send_flags & IBV_SEND_INLINE && is_too_long ? EINVAL : 0;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[ADAPTERS + 1];
    for (*count = 0; *count < ADAPTERS; ++*count) list[*count] = &adapters[*count].device;
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = make(sizeof *context, NULL);
    context->device = device;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->ops.poll_cq = poll_cq;
    context->ops.post_srq_recv = post_receive;
    context->ops.post_send = post_send;
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *found) {
    found->phys_port_cnt = 1;
    found->max_qp_wr = found->max_cqe = found->max_srq_wr = 4096;
    found->max_sge = 2;
    found->max_srq = adapter_of(context)->shared_receive_queues;
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *start) {
    struct ibv_port_attr *found = (struct ibv_port_attr *)start;
    found->state = IBV_PORT_ACTIVE;
    found->active_mtu = IBV_MTU_1024;
    found->gid_tbl_len = 1;
    found->link_layer = IBV_LINK_LAYER_ETHERNET;
    found->lid = adapter_of(context)->lid;
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *found,
                      uint32_t flags, size_t size) {
    memcpy(&found->gid.raw[10], "\xff\xff\xc0\x00\x02\x01", 6);
    found->gid_type = IBV_GID_TYPE_ROCE_V2;
    return 0;
}

/* As bnxt_re does, it refuses without setting errno. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
    if ((int)wanted->cap.max_inline_data > adapter_of(pd->context)->inline_bytes) return NULL;
    return make(sizeof(struct ibv_qp), pd->context);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = make(sizeof *channel, context);
    channel->fd = eventfd(0, EFD_CLOEXEC);
    return channel;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return make(sizeof(struct ibv_pd), context); }
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access) {
    return make(sizeof(struct ibv_mr), pd->context);
}
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own, struct ibv_comp_channel *channel, int vector) {
    return make(sizeof(struct ibv_cq), context);
}
struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted) {
    return make(sizeof(struct ibv_srq), pd->context);
}
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path) { return make(sizeof(struct ibv_ah), pd->context); }

/* The other functions are all one of these two, whatever their arguments. */
#define ANSWERS(name, status) \
    int stub_##name(void) __asm__(#name); \
    int stub_##name(void) { return status; }
ANSWERS(ibv_free_device_list, 0)
ANSWERS(ibv_close_device, 0)
ANSWERS(ibv_ack_async_event, 0)
ANSWERS(ibv_dealloc_pd, 0)
ANSWERS(ibv_dereg_mr, 0)
ANSWERS(ibv_destroy_comp_channel, 0)
ANSWERS(ibv_destroy_cq, 0)
ANSWERS(ibv_ack_cq_events, 0)
ANSWERS(ibv_destroy_srq, 0)
ANSWERS(ibv_modify_qp, 0)
ANSWERS(ibv_destroy_qp, 0)
ANSWERS(ibv_destroy_ah, 0)
ANSWERS(ibv_get_async_event, -1)
ANSWERS(ibv_get_cq_event, -1)
ANSWERS(ibv_init_ah_from_wc, -1)
