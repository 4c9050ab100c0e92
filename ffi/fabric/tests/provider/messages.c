/* Sending, matching and receiving. */

#include "rig.h"

static const uint64_t KINDS[] = {FI_MSG, FI_TAGGED};
static const size_t LENGTHS[] = {0, 1, 1024, 5000, 16385, 100000, LONG};

#define EACH_KIND_AND_LENGTH(kind, len)                                   \
    for (uint64_t i_ = 0, kind, len;                                      \
         i_ < 2 * COUNT(LENGTHS) && (kind = KINDS[i_ % 2], len = LENGTHS[i_ / 2], 1); i_++)

static struct node *a, *b;
static struct fi_context one, two;

TEST(message_arrives_whole_whether_or_not_it_was_expected) {
    open_pair(&a, &b, (struct options){0});
    for (int expected = 0; expected < 2; expected++) EACH_KIND_AND_LENGTH(kind, len) {
        uint64_t data_flag = len % 2 ? FI_REMOTE_CQ_DATA : 0;
        fi_addr_t source;
        if (expected) OK(receive_with(b, kind, LONG, &two, 0));
        OK(send_with(a, kind, len, &one, data_flag));
        if (!expected) {
            CHECK(is_quiet(b));
            OK(receive_with(b, kind, LONG, &two, 0));
        }
        struct fi_cq_tagged_entry sent = next(a), got = next_from(b, &source);
        CHECK(sent.op_context == &one && sent.flags == (kind | FI_SEND));
        CHECK(got.op_context == &two && got.flags == (kind | FI_RECV | data_flag));
        CHECK(got.len == len && source == 0 && received(len));
        if (data_flag) EQUAL(got.data, 77);
    }
}

TEST(every_spelling_passes_its_arguments_on) {
    struct iovec out = {outgoing, 9}, in = {incoming, 20};
    open_pair(&a, &b, (struct options){0});
    OK(fi_send(a->ep, outgoing, 9, NULL, 0, &one));
    OK(fi_sendv(a->ep, &out, NULL, 1, 0, &one));
    RETRY(fi_inject(a->ep, outgoing, 9, 0));
    OK(fi_senddata(a->ep, outgoing, 9, NULL, 0, 0, &one));
    RETRY(fi_injectdata(a->ep, outgoing, 9, UINT32_MAX, 0));
    OK(fi_tsend(a->ep, outgoing, 9, NULL, 0, 10, &one));
    OK(fi_tsendv(a->ep, &out, NULL, 1, 0, 11, &one));
    RETRY(fi_tinject(a->ep, outgoing, 9, 0, 12));
    OK(fi_tsenddata(a->ep, outgoing, 9, NULL, 0, 0, 13, &one));
    RETRY(fi_tinjectdata(a->ep, outgoing, 9, UINT32_MAX, 0, 14));
    for (int i = 0; i < 6; i++) CHECK(next(a).op_context == &one);
    CHECK(is_quiet(a));
    for (int tagged = 1; tagged >= 0; tagged--)
        for (uint64_t i = 0; i < 5; i++) {
            if (tagged && i % 2) OK(fi_trecv(b->ep, incoming, 20, NULL, 0, 0x10a + i, 0x100, &two));
            if (tagged && !(i % 2)) OK(fi_trecvv(b->ep, &in, NULL, 1, 0, 0x10a + i, 0x100, &two));
            if (!tagged && i % 2) OK(fi_recv(b->ep, incoming, 20, NULL, 0, &two));
            if (!tagged && !(i % 2)) OK(fi_recvv(b->ep, &in, NULL, 1, 0, &two));
            struct fi_cq_tagged_entry got = next(b);
            CHECK(got.op_context == &two && got.len == 9 && received(9));
            EQUAL(got.tag, tagged ? 10 + i : 0);
            EQUAL(got.flags & FI_REMOTE_CQ_DATA, i >= 3 ? FI_REMOTE_CQ_DATA : 0);
            EQUAL(got.data, i == 4 ? UINT32_MAX : 0);
        }
}

TEST(several_buffers_make_one_message) {
    open_pair(&a, &b, (struct options){0});
    for (int expected = 0; expected < 2; expected++) EACH_KIND_AND_LENGTH(kind, len) {
        struct iovec out[] = {{outgoing, len / 3}, {NULL, 0}, {outgoing + len / 3, len - len / 3}};
        struct iovec in[] = {{incoming, len / 2}, {incoming + len / 2, LONG - len / 2}};
        OK(kind == FI_MSG ? fi_sendv(a->ep, out, NULL, 3, 0, &one) : fi_tsendv(a->ep, out, NULL, 3, 0, 5, &one));
        if (!expected) settle();
        OK(kind == FI_MSG ? fi_recvv(b->ep, in, NULL, 2, 0, &two) : fi_trecvv(b->ep, in, NULL, 2, 0, 5, 0, &two));
        CHECK(next(a).op_context == &one && next(b).len == len && received(len));
    }
}

TEST(all_64_tag_bits_match_and_none_matches_an_untagged_message) {
    open_pair(&a, &b, (struct options){0});
    RETRY(fi_inject(a->ep, outgoing, 5, 0));
    for (int bit = 0; bit < 64; bit++) RETRY(fi_tinject(a->ep, NULL, 0, 0, 1ull << bit));
    for (int bit = 63; bit >= 0; bit--) {
        OK(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1ull << bit, 0, NULL));
        EQUAL(next(b).tag, 1ull << bit);
    }
    OK(fi_trecv(b->ep, incoming, 8, NULL, FI_ADDR_UNSPEC, 0, ~0ull, &one));
    CHECK(is_quiet(b));
    OK(receive_with(b, FI_MSG, 8, &two, 0));
    EQUAL(next(b).len, 5);
    OK(receive_with(b, FI_MSG, 8, &two, 0));
    RETRY(fi_tinject(a->ep, NULL, 0, 0, ~0ull));
    RETRY(fi_tinject(a->ep, NULL, 0, 0, 0));
    CHECK(next(b).op_context == &one && is_quiet(b));
}

static ssize_t receive_from(uint64_t kind, fi_addr_t source) {
    return kind == FI_MSG ? fi_recv(b->ep, incoming, 8, NULL, source, &two)
                          : fi_trecv(b->ep, incoming, 8, NULL, source, 0, 0, &two);
}

TEST(directed_receive_finds_a_peer_that_sent_and_left_before_it_was_inserted) {
    for (size_t k = 0; k < COUNT(KINDS); k++) {
        struct node *senders[] = {open_node((struct options){0}), open_node((struct options){0})};
        char names[2][NAME_BYTES];
        fi_addr_t source;
        b = open_node((struct options){0});
        for (size_t i = 0; i < 2; i++) {
            memcpy(names[i], senders[i]->name, NAME_BYTES);
            insert(senders[i], b->name);
            for (int n = 0; n < 2; n++) RETRY(send_with(senders[i], KINDS[k], i + 1, NULL, FI_INJECT));
            close_node(senders[i]);
        }
        settle();
        OK(receive_from(KINDS[k], FI_ADDR_UNSPEC));
        CHECK(next_from(b, &source).len == 1 && source == FI_ADDR_NOTAVAIL);
        EQUAL(fi_av_insert(b->av, names, 2, NULL, 0, NULL), 2);
        OK(receive_from(KINDS[k], 1));
        CHECK(next_from(b, &source).len == 2 && source == 1);
        OK(receive_from(KINDS[k], FI_ADDR_UNSPEC));
        CHECK(next_from(b, &source).len == 1 && source == 0);
        EQUAL(receive_from(KINDS[k], 0), -FI_ESHUTDOWN);
    }
}

TEST(source_is_ignored_without_the_capability) {
    fi_addr_t source;
    open_pair(&a, &b, (struct options){.caps = FI_MSG | FI_TAGGED});
    for (size_t k = 0; k < COUNT(KINDS); k++) {
        OK(receive_from(KINDS[k], 12345));
        OK(send_with(a, KINDS[k], 3, NULL, 0));
        CHECK(next_from(b, &source).len == 3 && source == FI_ADDR_NOTAVAIL);
    }
}

TEST(truncation_fills_the_buffer_and_reports_the_rest) {
    open_pair(&a, &b, (struct options){0});
    for (int expected = 0; expected < 2; expected++) EACH_KIND_AND_LENGTH(kind, len) {
        if (len == 0) continue;
        OK(send_with(a, kind, len, &one, FI_REMOTE_CQ_DATA));
        if (!expected) settle();
        OK(receive_with(b, kind, len / 2, &two, 0));
        struct fi_cq_err_entry error = next_error(b);
        CHECK(error.err == FI_ETRUNC && error.op_context == &two && error.data == 77);
        CHECK(error.len == len / 2 && error.olen == len - len / 2 && received(len / 2));
        CHECK(next(a).op_context == &one);
    }
}

TEST(peek_shows_claim_hides_and_discard_drops) {
    open_pair(&a, &b, (struct options){0});
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        size_t len = LENGTHS[i];
        for (int n = 0; n < 3; n++) OK(send_with(a, FI_TAGGED, len, NULL, FI_REMOTE_CQ_DATA));
        OK(send_with(a, FI_MSG, 0, NULL, 0));
        OK(receive_with(b, FI_MSG, 0, NULL, 0));
        next(b);
        struct { void *context; uint64_t flags; } steps[] = {
            {NULL, FI_PEEK}, {&one, FI_PEEK | FI_CLAIM}, {&two, FI_PEEK | FI_CLAIM}, {NULL, FI_PEEK | FI_DISCARD},
        };
        for (size_t step = 0; step < COUNT(steps); step++) {
            OK(receive_with(b, FI_TAGGED, LONG, steps[step].context, steps[step].flags));
            struct fi_cq_tagged_entry seen = next(b);
            CHECK(seen.op_context == steps[step].context && seen.len == len && seen.data == 77 && !seen.buf);
        }
        OK(receive_with(b, FI_TAGGED, 0, &one, FI_PEEK));
        struct fi_cq_err_entry error = next_error(b);
        CHECK(error.err == FI_ENOMSG && error.op_context == &one);
        OK(receive_with(b, FI_TAGGED, LONG, &two, FI_CLAIM | FI_DISCARD));
        CHECK(next(b).op_context == &two && received(0));
        OK(receive_with(b, FI_TAGGED, LONG, &one, FI_CLAIM));
        CHECK(next(b).len == len && received(len));
        for (int n = 0; n < 4; n++) next(a);
    }
}

TEST(cancel_ends_one_unmatched_receive) {
    open_pair(&a, &b, (struct options){0});
    for (size_t k = 0; k < COUNT(KINDS); k++) {
        OK(receive_with(b, KINDS[k], 8, &one, 0));
        OK(receive_with(b, KINDS[k], 8, &two, 0));
        OK(fi_cancel(&b->ep->fid, &one));
        struct fi_cq_err_entry error = next_error(b);
        CHECK(error.err == FI_ECANCELED && error.op_context == &one && error.flags == (KINDS[k] | FI_RECV));
        CHECK(!error.err_data && !error.err_data_size);
        OK(send_with(a, KINDS[k], 8, NULL, 0));
        CHECK(next(b).op_context == &two);
        OK(fi_cancel(&b->ep->fid, &two));
        CHECK(is_quiet(b));
    }
}

TEST(only_match_completion_waits_for_a_receive) {
    const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    open_pair(&a, &b, (struct options){0});
    /* A long message that nobody receives must delay no later completion. */
    OK(fi_tsend(a->ep, outgoing, LONG, NULL, 0, 99, &two));
    for (size_t k = 0; k < COUNT(KINDS); k++)
        for (uint64_t inject = 0; inject <= FI_INJECT; inject += FI_INJECT) {
            for (size_t i = 0; i < COUNT(levels); i++) {
                RETRY(send_with(a, KINDS[k], 8, &one, levels[i] | inject));
                CHECK(next(a).op_context == &one);
                OK(receive_with(b, KINDS[k], 8, NULL, 0));
                CHECK(next(b).len == 8 && received(8));
            }
            OK(send_with(a, KINDS[k], 8, &one, FI_MATCH_COMPLETE | inject));
            CHECK(is_quiet(a));
            OK(receive_with(b, KINDS[k], 8, NULL, 0));
            CHECK(next(a).op_context == &one && next(b).len == 8 && received(8));
        }
}

TEST(delivery_completion_waits_for_the_peer) {
    struct fi_cq_tagged_entry entry;
    open_pair(&a, &b, (struct options){0});
    RETRY(fi_inject(a->ep, NULL, 0, 0));
    OK(send_with(a, FI_TAGGED, 8, &one, FI_DELIVERY_COMPLETE));
    for (int i = 0; i < 10000; i++) EQUAL(fi_cq_read(a->cq, &entry, 1), -FI_EAGAIN);
    CHECK(next(a).op_context == &one);
}

TEST(selective_completion_follows_the_flags_and_still_reports_errors) {
    for (uint64_t defaults = 0; defaults <= FI_COMPLETION; defaults += FI_COMPLETION) {
        open_pair(&a, &b, (struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .op_flags = defaults});
        OK(fi_tsend(a->ep, outgoing, 8, NULL, 0, 0, &one));
        OK(receive_from(FI_TAGGED, 0));
        if (defaults) CHECK(next(a).op_context == &one && next(b).op_context == &two);
        OK(send_with(a, FI_TAGGED, LONG, &two, 0));
        OK(receive_with(b, FI_TAGGED, LONG, &two, 0));
        OK(send_with(a, FI_TAGGED, 8, &one, FI_COMPLETION));
        OK(receive_with(b, FI_TAGGED, 4, &one, 0));
        CHECK(next(a).op_context == &one && next_error(b).err == FI_ETRUNC);
        CHECK(is_quiet(a) && is_quiet(b));
    }
}

TEST(queues_and_the_store_grow) {
    enum { MESSAGES = 20000 };
    open_pair(&a, &b, (struct options){0});
    for (size_t k = 0; k < COUNT(KINDS); k++) {
        for (size_t i = 0; i < MESSAGES; i++) OK(send_with(a, KINDS[k], i % 300, outgoing + i, 0));
        for (size_t i = 0; i < MESSAGES; i++) CHECK(next(a).op_context == outgoing + i);
        for (size_t i = 0; i < MESSAGES; i++) OK(receive_with(b, KINDS[k], 300, NULL, 0));
        for (size_t i = 0; i < MESSAGES; i++) EQUAL(next(b).len, i % 300);
    }
}
