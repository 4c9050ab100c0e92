/* Calls from several threads at once. */

#include <pthread.h>
#include <stdatomic.h>

#include "rig.h"

enum { THREADS = 4, ROUNDS = 300 };

static struct node *a, *b;
static atomic_int finished;

static void start(pthread_t *threads, void *(*body)(void *)) {
    for (uintptr_t i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, body, (void *)i));
}

static void finish(pthread_t *threads) {
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
}

static void *make_control_calls(void *number) {
    for (int i = 0; i < ROUNDS / 10; i++) {
        struct fid_mr *region;
        struct fid_cq *queue;
        fi_addr_t index = insert(a, b->name);
        OK(fi_mr_reg(domain, outgoing, 8, FI_REMOTE_READ, 0, (uintptr_t)number, 0, &region, NULL));
        OK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &queue, NULL));
        OK(fi_av_remove(a->av, &index, 1, 0));
        OK(fi_close(&region->fid));
        OK(fi_close(&queue->fid));
    }
    finished++;
    return NULL;
}

TEST(control_calls_are_safe_beside_serialized_data_calls) {
    pthread_t threads[THREADS];
    reopen_domain(FI_THREAD_DOMAIN, 0);
    open_pair(&a, &b, (struct options){0});
    start(threads, make_control_calls);
    for (uint64_t tag = 0; finished < THREADS; tag++) {
        RETRY(fi_tinject(a->ep, outgoing, 8, 0, tag));
        OK(fi_trecv(b->ep, incoming, 8, NULL, 0, tag, 0, NULL));
        EQUAL(next(b).tag, tag);
    }
    finish(threads);
}

/* Any thread may receive another's message, and read another's completion. */
static void *exchange(void *number) {
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t *slot = (uint64_t *)incoming + round * THREADS + (uintptr_t)number;
        OK(fi_trecv(a->ep, slot, sizeof *slot, NULL, 0, 0, 0, NULL));
        while (fi_tinject(a->ep, &round, sizeof round, 0, 0)) fi_cntr_read(a->counter);
        OK(fi_cntr_wait(a->counter, round + 1, -1));
        struct fi_cq_tagged_entry entry;
        EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, -1), 1);
    }
    return NULL;
}

TEST(threads_share_an_endpoint_and_wake_each_other) {
    pthread_t threads[THREADS];
    reopen_domain(FI_THREAD_SAFE, 0);
    pid_t child = fork_pair(&a, (struct options){.wait = FI_WAIT_UNSPEC, .counted = FI_RECV, .counter_wait = FI_WAIT_UNSPEC});
    /* Connects first, so that the threads seldom have to try again. */
    OK(send_with(a, FI_MSG, 0, NULL, FI_DELIVERY_COMPLETE));
    next(a);
    start(threads, exchange);
    finish(threads);
    int seen[ROUNDS] = {0};
    for (int at = 0; at < ROUNDS * THREADS; at++) CHECK(++seen[((uint64_t *)incoming)[at] % ROUNDS] <= THREADS);
    if (child) close_node(a), join(child);
}

static void *sleep_until_signalled(void *unused) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    finished++;
    return unused;
}

static void *sleep_until_completion(void *unused) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, -1), 1);
    return unused;
}

TEST(signal_or_another_threads_send_wakes_a_sleeper) {
    pthread_t threads[THREADS];
    reopen_domain(FI_THREAD_SAFE, 0);
    open_pair(&a, &b, (struct options){.wait = FI_WAIT_FD});
    RETRY(fi_inject(a->ep, NULL, 0, 0));
    start(threads, sleep_until_completion);
    for (int i = 0; i < THREADS; i++) {
        usleep(5000);
        OK(send_with(a, FI_TAGGED, 8, NULL, 0));
    }
    finish(threads);
    start(threads, sleep_until_signalled);
    while (finished < THREADS) {
        usleep(20000);
        OK(fi_cq_signal(a->cq));
    }
    finish(threads);
}
