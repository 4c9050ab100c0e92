/* Reading completions, waiting for them, and peers that end. */

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "rig.h"

static struct node *a, *b;

TEST(each_format_writes_its_own_size) {
    const size_t sizes[] = {0, sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry),
                            sizeof(struct fi_cq_data_entry), sizeof(struct fi_cq_tagged_entry)};
    for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        open_pair(&a, &b, (struct options){.format = format});
        for (int i = 0; i < 3; i++) RETRY(fi_tinjectdata(a->ep, outgoing, 5, 6, 0, 7));
        RETRY(send_with(a, FI_MSG, 0, NULL, FI_DELIVERY_COMPLETE));
        next(a);
        for (int i = 0; i < 3; i++) OK(fi_trecv(b->ep, incoming, 8, NULL, 0, 7, 0, outgoing + i));
        _Alignas(8) char entries[3 * sizeof(struct fi_cq_tagged_entry)];
        memset(entries, 0x5a, sizeof entries);
        EQUAL(fi_cq_read(b->cq, entries, 2), 2);
        struct fi_cq_tagged_entry second = {outgoing + 1, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 5, NULL, 6, 7};
        OK(memcmp(entries + sizes[format], &second, sizes[format]));
        EQUAL(entries[2 * sizes[format]], 0x5a);
        EQUAL(fi_cq_read(b->cq, entries, 3), 1);
    }
}

TEST(queue_that_is_never_emptied_keeps_its_order) {
    open_pair(&a, &b, (struct options){0});
    RETRY(fi_tinject(a->ep, NULL, 0, 0, 7));
    for (char *posted = outgoing, *read = outgoing; read < outgoing + 200;) {
        for (int i = 0; i < 3; i++) OK(send_with(a, FI_TAGGED, 0, posted++, 0));
        for (int i = 0; i < 2; i++) CHECK(next(a).op_context == read++);
    }
}

TEST(only_the_one_read_after_a_short_one_makes_no_progress) {
    struct fi_cq_tagged_entry entries[2];
    ssize_t count;
    open_pair(&a, &b, (struct options){0});
    for (int i = 0; i < 2; i++) OK(receive_with(b, FI_TAGGED, 0, NULL, 0));
    RETRY(send_with(a, FI_TAGGED, 0, NULL, FI_INJECT));
    while ((count = fi_cq_read(b->cq, entries, 2)) == -FI_EAGAIN) fi_cq_read(a->cq, NULL, 0);
    EQUAL(count, 1);
    OK(send_with(a, FI_TAGGED, 0, NULL, FI_INJECT));
    EQUAL(fi_cq_read(b->cq, entries, 2), -FI_EAGAIN);
    while ((count = fi_cq_read(b->cq, entries, 2)) == -FI_EAGAIN) fi_cq_read(a->cq, NULL, 0);
    EQUAL(count, 1);
}

TEST(error_has_words_in_either_buffer) {
    char own[12], text[100];
    struct error whole = {.entry = {.err_data = own, .err_data_size = sizeof own}};
    a = open_node((struct options){0});
    EQUAL(fi_cq_readerr(a->cq, &whole.entry, 0), -FI_EAGAIN);
    for (int i = 0; i < 2; i++) OK(receive_with(a, FI_TAGGED, 0, NULL, FI_PEEK));
    EQUAL(fi_cq_readerr(a->cq, &whole.entry, 0), 1);
    struct fi_cq_err_entry error = whole.entry;
    CHECK(error.err_data == own && error.err_data_size == sizeof own && !strcmp(own, "no message "));
    error = next_error(a);
    OK(strcmp(fi_cq_strerror(a->cq, error.prov_errno, error.err_data, text, sizeof text), "no message matches"));
}

TEST(error_has_its_source_from_version_1_20_on) {
    struct error error = {.source = 99};
    open_pair(&a, &b, (struct options){0});
    OK(send_with(a, FI_TAGGED, 8, NULL, 0));
    OK(receive_with(b, FI_TAGGED, 4, NULL, 0));
    while (fi_cq_read(b->cq, NULL, 0) != -FI_EAVAIL) pump();
    EQUAL(fi_cq_readerr(b->cq, &error.entry, 0), 1);
    EQUAL(error.source, fi_version() >= FI_VERSION(1, 20) ? 0 : 99);
}

static void *signal_soon(void *queue) {
    usleep(20000);
    OK(fi_cq_signal(queue));
    return NULL;
}

TEST(blocking_read_ends_by_timeout_or_signal) {
    const enum fi_wait_obj objects[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};
    struct fi_cq_tagged_entry entry;
    pthread_t thread;
    EQUAL(fi_cq_sread(open_node((struct options){0})->cq, &entry, 1, NULL, -1), -FI_EINVAL);
    for (size_t i = 0; i < COUNT(objects); i++) {
        a = open_node((struct options){.wait = objects[i]});
        EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, 10), -FI_EAGAIN);
        OK(pthread_create(&thread, NULL, signal_soon, a->cq));
        EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
        OK(pthread_join(thread, NULL));
    }
}

/* The parent sleeps in the provider, and the child on the queue's descriptor. */
static void await_completion(pid_t child) {
    struct fi_cq_tagged_entry entry;
    struct pollfd wanted = {.events = POLLIN};
    struct fid *queue = &a->cq->fid;
    OK(fi_control(queue, FI_GETWAIT, &wanted.fd));
    while (!child && fi_cq_read(a->cq, NULL, 0) == -FI_EAGAIN)
        if (fi_trywait(fabric, &queue, 1) == 0) EQUAL(poll(&wanted, 1, -1), 1);
    EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, -1), 1);
}

TEST(sleepers_wake_each_other) {
    pid_t child = fork_pair(&a, (struct options){.wait = FI_WAIT_FD});
    for (int turn = 0; turn < 100; turn++) {
        size_t len = turn % 5 ? 8 : LONG;
        uint64_t kind = turn % 3 ? FI_TAGGED : FI_MSG;
        int sends = turn % 2 == !child;
        OK((sends ? send_with : receive_with)(a, kind, len, NULL, 0));
        await_completion(child);
        CHECK(sends || received(len));
    }
    if (child) close_node(a), join(child);
}

TEST(completed_sends_arrive_although_the_sender_closes_at_once) {
    enum { MESSAGES = 3000 };
    pid_t child = fork_pair(&a, (struct options){0});
    if (!child) {
        for (int i = 0; i < MESSAGES; i++) RETRY(fi_tinject(a->ep, outgoing, 1000, 0, i));
        return;
    }
    /* Input that the sender never reads. */
    RETRY(fi_tinject(a->ep, outgoing, 1000, 0, 0));
    int status;
    while (waitpid(child, &status, WNOHANG) == 0) pump();
    OK(status);
    for (int i = 0; i < MESSAGES; i++) {
        OK(fi_trecv(a->ep, incoming, 1000, NULL, 0, 0, ~0ull, NULL));
        CHECK(next(a).tag == (uint64_t)i && !memcmp(incoming, outgoing, 1000));
    }
}

TEST(death_of_a_peer_fails_all_that_waits_for_it) {
    pid_t child = fork_pair(&a, (struct options){0});
    if (!child)
        for (;;) pump();
    OK(send_with(a, FI_TAGGED, 0, NULL, FI_DELIVERY_COMPLETE));
    next(a);
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, NULL, WUNTRACED), child);
    OK(fi_recv(a->ep, incoming, 8, NULL, 0, NULL));
    OK(fi_trecv(a->ep, incoming, 8, NULL, 0, 0, 0, NULL));
    OK(send_with(a, FI_TAGGED, LONG, NULL, 0));
    OK(send_with(a, FI_TAGGED, 8, NULL, FI_DELIVERY_COMPLETE));
    OK(send_with(a, FI_MSG, 8, NULL, FI_MATCH_COMPLETE));
    OK(fi_write(a->ep, outgoing, 8, NULL, 0, 0, 1, NULL));
    OK(fi_read(a->ep, incoming, 8, NULL, 0, 0, 1, NULL));
    OK(fi_atomic(a->ep, outgoing, 1000, NULL, 0, 0, 1, FI_UINT8, FI_SUM, NULL));
    OK(send_with(a, FI_MSG, 8, NULL, FI_FENCE));
    OK(fi_recvmsg(a->ep, &(struct fi_msg){&(struct iovec){incoming, 99}, NULL, 1, 0, NULL, 0}, FI_MULTI_RECV));
    OK(kill(child, SIGKILL));
    EQUAL(waitpid(child, NULL, 0), child);
    for (int i = 0; i < 10; i++) EQUAL(next_error(a).err, FI_ECONNRESET);
    EQUAL(send_with(a, FI_TAGGED, 8, NULL, 0), -FI_ECONNRESET);
    CHECK(is_quiet(a));
}

TEST(send_to_an_endpoint_that_is_gone_fails) {
    open_pair(&a, &b, (struct options){0});
    close_node(b);
    ssize_t result = send_with(a, FI_TAGGED, 8, NULL, 0);
    EQUAL(result ? -result : next_error(a).err, FI_EHOSTUNREACH);
}

TEST(close_drops_outstanding_operations_silently) {
    open_pair(&a, &b, (struct options){0});
    RETRY(fi_inject(a->ep, NULL, 0, 0));
    OK(receive_with(b, FI_TAGGED, 8, NULL, 0));
    OK(fi_trecv(b->ep, incoming, 8, NULL, 0, 1, 0, NULL));
    OK(fi_close(&b->ep->fid));
    b->ep = NULL;
    CHECK(is_quiet(b));
    OK(fi_close(&b->cq->fid));
    OK(fi_close(&b->av->fid));
}

/* Makes one node progress for at least this long, in passes that are slow enough to accept peers. */
static void drive(struct node *node, int milliseconds) {
    for (int i = 0; i < milliseconds; i++) {
        fi_cq_read(node->cq, NULL, 0);
        usleep(1000);
    }
}

/* A rank may post a send and then compute for longer than a connection may stay silent. */
TEST(connection_survives_a_long_pause_at_each_of_its_steps) {
    enum { STEPS = 4 };
    OK(setenv("SPINWIRE_GREETING_TIMEOUT", "500ms", 1));
    for (int awake = 0; awake < 2; awake++) {
        struct node *pairs[STEPS][2];
        for (int i = 0; i < STEPS; i++) {
            open_pair(&pairs[i][0], &pairs[i][1], (struct options){0});
            OK(receive_with(pairs[i][1], FI_TAGGED, 8, NULL, 0));
            OK(send_with(pairs[i][0], FI_TAGGED, 8, NULL, 0));
            for (int step = 0; step < i; step++) drive(pairs[i][step % 2], 4);
        }
        for (int turn = 0; turn < 700; turn++) drive(pairs[turn % STEPS][awake], 1);
        for (int i = 0; i < STEPS; i++) {
            next(pairs[i][0]);
            EQUAL(next(pairs[i][1]).len, 8);
        }
        for (int i = 0; i < 2 * STEPS; i++) close_node(pairs[i / 2][i % 2]);
    }
}
