/* Discovery, and the life of each object. */

#include "rig.h"

#define UNMATCHED(field, value)                                                  \
    do {                                                                         \
        struct fi_info *hints = new_hints(), *found;                             \
        hints->field = value;                                                    \
        EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &found), -FI_ENODATA); \
        fi_freeinfo(hints);                                                      \
    } while (0)

TEST(request_for_what_is_lacking_finds_no_match) {
    UNMATCHED(caps, FI_RMA | FI_RMA_EVENT);
    UNMATCHED(caps, FI_MSG | FI_HMEM);
    UNMATCHED(addr_format, FI_SOCKADDR_IN);
    UNMATCHED(ep_attr->type, FI_EP_MSG);
    UNMATCHED(ep_attr->type, FI_EP_DGRAM);
    UNMATCHED(ep_attr->tx_ctx_cnt, 2);
    UNMATCHED(tx_attr->caps, FI_TRIGGER);
    UNMATCHED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    UNMATCHED(tx_attr->msg_order, FI_ORDER_DATA);
    UNMATCHED(tx_attr->inject_size, info->tx_attr->inject_size + 1);
    UNMATCHED(rx_attr->iov_limit, info->rx_attr->iov_limit + 1);
    UNMATCHED(rx_attr->comp_order, FI_ORDER_STRICT);
    UNMATCHED(domain_attr->data_progress, FI_PROGRESS_AUTO);
    UNMATCHED(domain_attr->cq_data_size, 8);
    UNMATCHED(domain_attr->name, strdup("other"));
}

TEST(null_hints_are_shown_everything) {
    const uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM, kinds = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
    EQUAL(~info->caps & (reach | kinds | FI_MULTI_RECV | FI_FENCE), 0);
    EQUAL((info->tx_attr->caps | info->rx_attr->caps) & reach, 0);
    EQUAL(info->tx_attr->caps & (FI_RECV | FI_REMOTE_WRITE | FI_MULTI_RECV), 0);
    EQUAL(info->rx_attr->caps & (FI_SEND | FI_WRITE | FI_FENCE), 0);
    CHECK(info->domain_attr->threading == FI_THREAD_SAFE && info->domain_attr->mr_mode == 0 && info->src_addr);
    struct fi_info *copy = fi_dupinfo(info);
    EQUAL(copy->domain_attr->mr_key_size, 8);
    fi_freeinfo(copy);
}

TEST(variables_are_listed) {
    struct fi_param *variables;
    int count, found = 0;
    OK(fi_getparams(&variables, &count));
    for (int i = 0; i < count; i++) found += !strcmp(variables[i].name, "FI_SPINWIRE_STATS");
    EQUAL(found, 1);
    fi_freeparams(variables);
}

TEST(options_and_default_flags_read_back) {
    enum { MAX_MSG_SIZE = 12, INJECT_TAGGED_SIZE = 17 }; /* Not in the headers of 1.17. */
    struct fid *ep = &open_node((struct options){0})->ep->fid;
    size_t value = 500, len = 1;
    OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, sizeof value));
    EQUAL(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len), -FI_ETOOSMALL);
    OK(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len));
    CHECK(value == 500 && len == sizeof value);
    OK(fi_getopt(ep, FI_OPT_ENDPOINT, INJECT_TAGGED_SIZE, &value, &len));
    EQUAL(value++, info->tx_attr->inject_size);
    EQUAL(fi_setopt(ep, FI_OPT_ENDPOINT, INJECT_TAGGED_SIZE, &value, len), -FI_EINVAL);
    OK(fi_setopt(ep, FI_OPT_ENDPOINT, MAX_MSG_SIZE, &value, len));
    EQUAL(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &value, &len), -FI_ENOPROTOOPT);
    EQUAL(fi_setopt(ep, FI_OPT_ENDPOINT + 1, FI_OPT_MIN_MULTI_RECV, &value, len), -FI_ENOPROTOOPT);

    uint64_t flags = FI_TRANSMIT | FI_DELIVERY_COMPLETE;
    OK(fi_control(ep, FI_SETOPSFLAG, &flags));
    flags = FI_TRANSMIT;
    OK(fi_control(ep, FI_GETOPSFLAG, &flags));
    EQUAL(flags, FI_DELIVERY_COMPLETE);
}

TEST(answer_has_what_was_asked_and_no_other_primary_capability) {
    struct fi_info *hints = new_hints(), *found, *again;
    hints->caps = FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM;
    hints->mode = FI_CONTEXT;
    hints->tx_attr->op_flags = FI_COMPLETION;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->av_type = FI_AV_MAP;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    OK(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &found));
    EQUAL(found->caps, hints->caps | FI_SEND | FI_RECV);
    EQUAL(found->mode, 0);
    EQUAL(found->tx_attr->op_flags, FI_COMPLETION);
    EQUAL(found->domain_attr->av_type, FI_AV_MAP);
    EQUAL(found->ep_attr->mem_tag_format >> 63, 1);
    OK(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, found, &again));
    EQUAL(again->caps, found->caps);
    fi_freeinfo(hints), fi_freeinfo(found), fi_freeinfo(again);
    struct node *node = open_node((struct options){.caps = FI_TAGGED | FI_RECV});
    EQUAL(receive_with(node, FI_MSG, 1, NULL, 0), -FI_EOPNOTSUPP);
    EQUAL(send_with(node, FI_TAGGED, 1, NULL, 0), -FI_EOPNOTSUPP);
    EQUAL(fi_write(node->ep, outgoing, 1, NULL, 0, 0, 0, NULL), -FI_EOPNOTSUPP);
}

TEST(unsupported_calls_say_so) {
    struct fid_ep *ep = open_node((struct options){0})->ep;
    EQUAL(fi_barrier(ep, 0, NULL), -FI_ENOSYS);
    EQUAL(fi_connect(ep, NULL, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_ep_alias(ep, &ep, FI_RECV), -FI_ENOSYS);
    EQUAL(fi_passive_ep(fabric, info, &(struct fid_pep *){0}, NULL), -FI_ENOSYS);
}

TEST(endpoint_needs_its_bindings_and_keeps_them_open) {
    struct fid_ep *ep;
    struct fid_av *av;
    struct fid_cq *cq, *foreign;
    struct fid_eq *eq;
    struct fid_domain *other;
    uint32_t event;
    size_t len = 8;
    OK(fi_endpoint(domain, info, &ep, &len));
    CHECK(ep->fid.context == &len);
    OK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    OK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &cq, NULL));
    OK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
    OK(fi_domain(fabric, info, &other, NULL));
    OK(fi_cq_open(other, &(struct fi_cq_attr){0}, &foreign, NULL));
    EQUAL(fi_recv(ep, incoming, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &av->fid, 0));
    EQUAL(fi_ep_bind(ep, &foreign->fid, FI_TRANSMIT), -FI_EDOMAIN);
    EQUAL(fi_ep_bind(ep, &domain->fid, 0), -FI_EINVAL);
    OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT));
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    EQUAL(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT), -FI_EINVAL);
    OK(fi_ep_bind(ep, &cq->fid, FI_RECV));
    OK(fi_ep_bind(ep, &eq->fid, 0));
    OK(fi_enable(ep));
    EQUAL(fi_getname(&ep->fid, incoming, &len), -FI_ETOOSMALL);
    EQUAL(len, NAME_BYTES);
    EQUAL(fi_eq_read(eq, &event, incoming, 64, 0), -FI_EAGAIN);
    EQUAL(fi_eq_sread(eq, &event, incoming, 64, 1, 0), -FI_EAGAIN);

    struct fid *parents[] = {&av->fid, &cq->fid, &eq->fid, &domain->fid, &fabric->fid};
    for (size_t i = 0; i < COUNT(parents); i++) EQUAL(fi_close(parents[i]), -FI_EBUSY);
    struct fid *all[] = {&ep->fid, &av->fid, &cq->fid, &eq->fid, &foreign->fid, &other->fid};
    for (size_t i = 0; i < COUNT(all); i++) OK(fi_close(all[i]));
}

TEST(vector_uses_the_lowest_free_index_and_skips_bad_addresses) {
    struct node *a = open_node((struct options){0}), *b = open_node((struct options){0});
    char names[3][NAME_BYTES], text[200];
    fi_addr_t indices[3];
    int errors[3];
    memcpy(names[0], a->name, NAME_BYTES);
    memset(names[1], 0x5a, NAME_BYTES);
    memcpy(names[2], b->name, NAME_BYTES);
    EQUAL(fi_av_insert(a->av, names, 3, indices, FI_SYNC_ERR, errors), 2);
    CHECK(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);
    CHECK(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);

    size_t len = 10;
    OK(fi_av_lookup(a->av, 1, incoming, &len));
    CHECK(len == NAME_BYTES && !memcmp(incoming, b->name, 10) && !incoming[10]);
    len = 5;
    CHECK(fi_av_straddr(a->av, b->name, text, &len) == text && strlen(text) == 4 && len > 5);
    CHECK(strlen(fi_av_straddr(a->av, b->name, text, &len)) + 1 == len);

    RETRY(fi_tinject(a->ep, outgoing, 1, 0, 1));
    OK(fi_av_remove(a->av, indices, 1, 0));
    EQUAL(fi_av_remove(a->av, indices, 1, 0), -FI_EINVAL);
    EQUAL(fi_tinject(a->ep, outgoing, 1, 0, 1), -FI_EINVAL);
    struct node *c = open_node((struct options){0});
    EQUAL(insert(a, c->name), 0);
    RETRY(fi_tinject(a->ep, outgoing, 1, 0, 2));
    OK(fi_trecv(c->ep, incoming, 1, NULL, FI_ADDR_UNSPEC, 0, ~0ull, NULL));
    EQUAL(next(c).tag, 2);
}

TEST(bad_arguments_are_refused_and_send_nothing) {
    struct node *a, *b;
    struct iovec parts[9] = {{outgoing, 1}, {outgoing, 1}};
    open_pair(&a, &b, (struct options){0});
    OK(receive_with(b, FI_TAGGED, LONG, NULL, 0));
    EQUAL(fi_tsend(a->ep, outgoing, 1, NULL, 9, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(a->ep, outgoing, 1, NULL, FI_ADDR_UNSPEC, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(a->ep, NULL, 1, NULL, 0, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(a->ep, outgoing, SIZE_MAX, NULL, 0, 0, NULL), -FI_EMSGSIZE);
    EQUAL(fi_tsendv(a->ep, parts, NULL, info->tx_attr->iov_limit + 1, 0, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsendmsg(a->ep, NULL, 0), -FI_EINVAL);
    EQUAL(fi_tinject(a->ep, outgoing, info->tx_attr->inject_size + 1, 0, 0), -FI_EMSGSIZE);
    EQUAL(send_with(a, FI_TAGGED, 1, NULL, FI_TRIGGER), -FI_EBADFLAGS);
    EQUAL(receive_with(a, FI_TAGGED, 1, NULL, FI_MULTI_RECV), -FI_EBADFLAGS);
    EQUAL(receive_with(a, FI_TAGGED, 1, NULL, FI_DISCARD), -FI_EBADFLAGS);
    EQUAL(receive_with(a, FI_TAGGED, 1, parts, FI_CLAIM), -FI_EINVAL);
    CHECK(is_quiet(a) && is_quiet(b));
}
