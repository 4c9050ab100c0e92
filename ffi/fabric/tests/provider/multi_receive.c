/* One buffer for many messages. */

#include "rig.h"

static struct node *a, *b;
static struct fi_context one, two;

static void post(char *start, size_t len, size_t min_len, void *context, uint64_t flags) {
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_len, sizeof min_len));
    struct fi_msg message = {&(struct iovec){start, len}, NULL, 1, FI_ADDR_UNSPEC, context, 0};
    OK(fi_recvmsg(b->ep, &message, FI_MULTI_RECV | flags));
}

static void expect(void *context, char *start, size_t len, uint64_t flags) {
    struct fi_cq_tagged_entry got = next(b);
    EQUAL(got.flags, FI_MSG | FI_RECV | flags);
    CHECK(got.op_context == context && got.buf == start && got.len == len && !memcmp(start, outgoing, len));
}

TEST(messages_are_packed_until_too_little_is_left) {
    open_pair(&a, &b, (struct options){0});
    for (int expected = 0; expected < 2; expected++) {
        if (!expected) {
            for (int i = 0; i < 5; i++) OK(send_with(a, FI_MSG, 33, NULL, 0));
            settle();
        }
        post(incoming, 110, 20, &one, 0);
        post(incoming + 200, 66, 0, &two, 0);
        for (int i = 0; i < 5 * expected; i++) OK(send_with(a, FI_MSG, 33, NULL, 0));
        for (int i = 0; i < 3; i++) expect(&one, incoming + 33 * i, 33, i == 2 ? FI_MULTI_RECV : 0);
        for (int i = 0; i < 2; i++) expect(&two, incoming + 200 + 33 * i, 33, i ? FI_MULTI_RECV : 0);
    }
}

TEST(buffer_is_released_only_after_its_long_message_has_arrived) {
    open_pair(&a, &b, (struct options){0});
    post(incoming, LONG, 8, &one, 0);
    OK(send_with(a, FI_MSG, LONG - 8, NULL, 0));
    OK(send_with(a, FI_MSG, 8, NULL, 0));
    for (int i = 0; i < 2; i++) {
        struct fi_cq_tagged_entry got = next(b);
        CHECK(got.buf == incoming + (got.len == 8 ? LONG - 8 : 0) && !memcmp(got.buf, outgoing, got.len));
        EQUAL(got.flags & FI_MULTI_RECV, i ? FI_MULTI_RECV : 0);
    }
}

TEST(message_that_does_not_fit_goes_to_the_next_receive) {
    open_pair(&a, &b, (struct options){0});
    post(incoming, 100, 1, &one, 0);
    OK(fi_recv(b->ep, incoming + 100, 100, NULL, FI_ADDR_UNSPEC, &two));
    post(incoming + 200, 50, 1, &one, 0);
    for (int i = 0; i < 2; i++) OK(send_with(a, FI_MSG, 60 + i, NULL, 0));
    expect(&one, incoming, 60, 0);
    struct fi_cq_tagged_entry released = next(b), single = next(b);
    CHECK(released.flags == FI_MULTI_RECV && released.op_context == &one);
    CHECK(single.op_context == &two && single.len == 61);
    OK(send_with(a, FI_MSG, 62, NULL, 0));
    struct fi_cq_err_entry error = next_error(b);
    CHECK(error.err == FI_ETRUNC && error.buf == incoming + 200 && error.len == 50 && error.olen == 12);
    EQUAL(next(b).flags, FI_MULTI_RECV);
}

TEST(release_is_reported_and_messages_are_counted_under_selective_completion) {
    open_pair(&a, &b, (struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_RECV});
    post(incoming, 30, 10, &one, 0);
    for (int i = 0; i < 3; i++) OK(send_with(a, FI_MSG, 10, NULL, 0));
    expect(&one, incoming + 20, 10, FI_MULTI_RECV);
    CHECK(fi_cntr_read(b->counter) == 3 && is_quiet(b));
}

TEST(cancelled_buffer_lets_the_receive_behind_it_match) {
    open_pair(&a, &b, (struct options){0});
    post(incoming + 100, 100, 1, &one, 0);
    OK(receive_with(b, FI_MSG, 8, &two, 0));
    OK(fi_cancel(&b->ep->fid, &one));
    struct fi_cq_err_entry error = next_error(b);
    CHECK(error.err == FI_ECANCELED && error.op_context == &one && error.flags & FI_MULTI_RECV);
    OK(send_with(a, FI_MSG, 8, NULL, 0));
    CHECK(next(b).op_context == &two && received(8));
}
