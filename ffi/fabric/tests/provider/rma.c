/* Registration, reads and writes, and their order. */

#include "rig.h"

enum { KEY = 42, REMOTE = FI_REMOTE_READ | FI_REMOTE_WRITE };

static struct node *a, *b;
static struct fi_context one;
static char target[LONG + 16];

static struct fid_mr *expose(void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(domain, start, len, access, 0, key, 0, &region, NULL));
    return region;
}

TEST(write_and_read_of_every_length_touch_their_range_alone) {
    const size_t lengths[] = {0, 1, 1024, 5000, 100000, LONG};
    struct fid_mr *region = expose(target, sizeof target, REMOTE, KEY);
    EQUAL(fi_mr_key(region), KEY);
    open_pair(&a, &b, (struct options){.counted = FI_READ | FI_WRITE});
    for (size_t i = 0; i < COUNT(lengths); i++) {
        size_t len = lengths[i];
        OK(fi_write(a->ep, outgoing, len, NULL, 0, 3, KEY, &one));
        struct fi_cq_tagged_entry done = next(a);
        CHECK(done.op_context == &one && done.flags == (FI_RMA | FI_WRITE));
        CHECK(!memcmp(target + 3, outgoing, len) && !target[2] && !target[3 + len]);
        OK(fi_read(a->ep, incoming, len, NULL, 0, 3, KEY, &one));
        CHECK(next(a).flags == (FI_RMA | FI_READ) && received(len));
    }
    CHECK(fi_cntr_read(a->counter) == 2 * COUNT(lengths) && fi_cntr_read(b->counter) == 0 && is_quiet(b));
    EQUAL(fi_close(&domain->fid), -FI_EBUSY);
    OK(fi_close(&region->fid));
}

TEST(write_with_data_is_reported_after_all_its_ranges) {
    open_pair(&a, &b, (struct options){0});
    struct fid_mr *regions[] = {expose(target, LONG / 2, REMOTE, 0), expose(target + LONG / 2, LONG / 2, REMOTE, ~1ull)};
    struct iovec out[] = {{outgoing, 7}, {outgoing + 7, LONG - 7}}, in[] = {{incoming, LONG - 1}, {incoming + LONG - 1, 1}};
    struct fi_rma_iov ranges[] = {{0, LONG / 2, 0}, {0, 0, KEY}, {0, LONG / 2, ~1ull}};
    fi_addr_t source;
    OK(fi_writemsg(a->ep, &(struct fi_msg_rma){out, NULL, 2, 0, ranges, 3, &one, 77}, FI_REMOTE_CQ_DATA));
    struct fi_cq_tagged_entry seen = next_from(b, &source);
    EQUAL(seen.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK(!seen.op_context && seen.data == 77 && seen.len == LONG && source == 0 && !memcmp(target, outgoing, LONG));
    next(a);
    OK(fi_readmsg(a->ep, &(struct fi_msg_rma){in, NULL, 2, 0, ranges, 3, &one, 0}, 0));
    CHECK(next(a).op_context == &one && received(LONG) && is_quiet(b));
    for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
}

TEST(injected_write_frees_its_buffer_and_is_only_counted) {
    char word[] = "first";
    open_pair(&a, &b, (struct options){.counted = FI_WRITE});
    struct fid_mr *region = expose(target, 16, FI_REMOTE_WRITE, KEY);
    OK(fi_inject_write(a->ep, word, 5, 0, 0, KEY));
    strcpy(word, "again");
    OK(fi_inject_writedata(a->ep, word, 5, 9, 0, 5, KEY));
    strcpy(word, "wrong");
    CHECK(next(b).data == 9 && !strcmp(target, "firstagain"));
    while (fi_cntr_read(a->counter) != 2) pump();
    CHECK(is_quiet(a));
    EQUAL(fi_inject_write(a->ep, outgoing, info->tx_attr->inject_size + 1, 0, 0, KEY), -FI_EMSGSIZE);
    OK(fi_close(&region->fid));
}

TEST(bad_key_range_or_right_fails_only_its_own_transfer) {
    const struct { uint64_t key, offset; int error; } bad[] = {{7, 0, FI_EKEYREJECTED}, {KEY, 9, FI_EACCES}, {KEY, 1ull << 62, FI_EACCES}, {1, 0, FI_EACCES}};
    open_pair(&a, &b, (struct options){0});
    struct fid_mr *open = expose(target, 16, REMOTE, KEY), *sealed = expose(target, 16, FI_REMOTE_READ, 1), *twin;
    EQUAL(fi_mr_reg(domain, target, 8, REMOTE, 0, KEY, 0, &twin, NULL), -FI_ENOKEY);
    /* A long message that nobody receives must delay no write. */
    OK(fi_tsend(a->ep, outgoing, LONG, NULL, 0, 99, NULL));
    for (size_t i = 0; i < COUNT(bad); i++)
        for (int kind = 0; kind < (bad[i].key == 1 ? 2 : 3); kind++) {
            if (kind == 0) RETRY(fi_writedata(a->ep, outgoing, 8, NULL, 5, 0, bad[i].offset, bad[i].key, &one));
            if (kind == 1) OK(fi_atomic(a->ep, outgoing, 1, NULL, 0, bad[i].offset, bad[i].key, FI_UINT64, FI_SUM, &one));
            if (kind == 2) OK(fi_read(a->ep, incoming, 8, NULL, 0, bad[i].offset, bad[i].key, &one));
            OK(fi_write(a->ep, incoming, 16, NULL, 0, 0, KEY, NULL));
            struct fi_cq_err_entry error = next_error(a);
            CHECK(error.op_context == &one && error.err == bad[i].error);
            CHECK(!next(a).op_context && !target[16]);
        }
    CHECK(is_quiet(b));
    OK(fi_trecv(b->ep, incoming, LONG, NULL, 0, 99, 0, NULL));
    EQUAL(next(b).len, LONG);
    OK(fi_close(&open->fid));
    OK(fi_close(&sealed->fid));
}

TEST(key_of_a_closed_region_is_stale_until_it_is_used_again) {
    open_pair(&a, &b, (struct options){0});
    for (int round = 0; round < 3; round++) {
        struct fid_mr *region = expose(outgoing + round, 1, REMOTE, KEY);
        OK(fi_read(a->ep, incoming, 1, NULL, 0, 0, KEY, NULL));
        next(a);
        EQUAL(*incoming, outgoing[round]);
        OK(fi_close(&region->fid));
        OK(fi_read(a->ep, incoming, 1, NULL, 0, 0, KEY, NULL));
        EQUAL(next_error(a).err, FI_EKEYREJECTED);
    }
}

TEST(thousands_of_regions_keep_their_keys) {
    static struct fid_mr *regions[3000];
    open_pair(&a, &b, (struct options){0});
    for (size_t i = 0; i < COUNT(regions); i++) regions[i] = expose(outgoing + i, 1, REMOTE, i << 32);
    for (size_t i = 0; i < COUNT(regions); i++) OK(fi_read(a->ep, incoming + i, 1, NULL, 0, 0, i << 32, NULL));
    for (size_t i = 0; i < COUNT(regions); i++) next(a);
    CHECK(received(COUNT(regions)));
    for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
}

TEST(whole_address_space_is_reached_by_address) {
    open_pair(&a, &b, (struct options){0});
    struct fid_mr *region = expose(NULL, SIZE_MAX, REMOTE, KEY);
    OK(fi_write(a->ep, outgoing, LONG, NULL, 0, (uintptr_t)target, KEY, NULL));
    next(a);
    OK(fi_fetch_atomic(a->ep, NULL, 3, NULL, incoming, NULL, 0, (uintptr_t)target, KEY, FI_UINT8, FI_ATOMIC_READ, NULL));
    CHECK(next(a).flags & FI_ATOMIC && received(3));
    OK(fi_read(a->ep, incoming, LONG, NULL, 0, (uintptr_t)target, KEY, NULL));
    CHECK(next(a).flags & FI_RMA && received(LONG));
    OK(fi_read(a->ep, incoming, 8, NULL, 0, 0, KEY, NULL));
    EQUAL(next_error(a).err, FI_EACCES);
    OK(fi_close(&region->fid));
}

TEST(basic_registration_uses_virtual_addresses_and_chooses_keys) {
    reopen_domain(FI_THREAD_DOMAIN, FI_MR_BASIC);
    open_pair(&a, &b, (struct options){0});
    struct fid_mr *region = expose(target + 8, 8, REMOTE, KEY), *twin = expose(target + 8, 8, REMOTE, KEY);
    CHECK(fi_mr_key(region) != fi_mr_key(twin));
    OK(fi_write(a->ep, outgoing, 4, NULL, 0, (uintptr_t)(target + 10), fi_mr_key(twin), NULL));
    next(a);
    OK(memcmp(target + 10, outgoing, 4));
    OK(fi_write(a->ep, outgoing, 4, NULL, 0, (uintptr_t)(target + 7), fi_mr_key(region), NULL));
    EQUAL(next_error(a).err, FI_EACCES);
    OK(fi_close(&region->fid));
    OK(fi_close(&twin->fid));
}

/* Each step changes the last byte, which a long read reaches last. The target wakes only when all are posted. */
TEST(fence_or_order_makes_each_transfer_see_the_one_before) {
    struct fid_mr *region = expose(target, LONG, REMOTE, KEY);
    for (uint64_t fence = 0; fence <= FI_FENCE; fence += FI_FENCE) {
        open_pair(&a, &b, (struct options){.caps = FI_MSG | FI_RMA | FI_ATOMIC, .order = fence ? 0 : FI_ORDER_STRICT});
        char five = 5, last = 0;
        struct fi_rma_iov whole = {0, LONG, KEY}, end = {LONG - 1, 1, KEY};
        struct fi_msg_atomic add = {&(struct fi_ioc){&five, 1}, NULL, 1, 0, &(struct fi_rma_ioc){LONG - 1, 1, KEY}, 1, FI_INT8, FI_SUM, NULL, 0};
        OK(fi_writedata(a->ep, outgoing, LONG, NULL, 1, 0, 0, KEY, NULL));
        OK(fi_readmsg(a->ep, &(struct fi_msg_rma){&(struct iovec){incoming, LONG}, NULL, 1, 0, &whole, 1, NULL, 0}, fence));
        OK(fi_atomicmsg(a->ep, &add, fence));
        OK(fi_writemsg(a->ep, &(struct fi_msg_rma){&(struct iovec){&five, 1}, NULL, 1, 0, &end, 1, NULL, 0}, fence));
        OK(fi_atomicmsg(a->ep, &add, fence));
        OK(fi_readmsg(a->ep, &(struct fi_msg_rma){&(struct iovec){&last, 1}, NULL, 1, 0, &end, 1, NULL, 0}, fence));
        OK(fi_inject(a->ep, NULL, 0, 0));
        OK(fi_recv(b->ep, NULL, 0, NULL, 0, &one));
        CHECK(next(b).data == 1 && next(b).op_context == &one && target[LONG - 1] == 10);
        for (int i = 0; i < 6; i++) next(a);
        CHECK(last == 10 && received(LONG));
    }
    OK(fi_close(&region->fid));
}
