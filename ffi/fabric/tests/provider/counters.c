/* Counting completions, and waiting for them. */

#include <poll.h>
#include <pthread.h>

#include "rig.h"

static struct node *a, *b;

TEST(counter_counts_injects_and_errors_but_no_peek) {
    open_pair(&a, &b, (struct options){.counted = FI_SEND | FI_RECV});
    RETRY(fi_tinject(a->ep, outgoing, 8, 0, 0));
    OK(send_with(a, FI_TAGGED, 8, NULL, 0));
    settle();
    OK(receive_with(b, FI_TAGGED, 0, NULL, FI_PEEK));
    OK(receive_with(b, FI_TAGGED, 8, NULL, 0));
    OK(receive_with(b, FI_TAGGED, 4, NULL, 0));
    CHECK(fi_cntr_read(a->counter) == 2 && fi_cntr_readerr(a->counter) == 0);
    CHECK(fi_cntr_read(b->counter) == 1 && fi_cntr_readerr(b->counter) == 1);
    OK(fi_cntr_add(b->counter, 5));
    OK(fi_cntr_seterr(b->counter, 7));
    CHECK(fi_cntr_read(b->counter) == 6 && fi_cntr_readerr(b->counter) == 7);
    EQUAL(fi_cntr_wait(b->counter, 6, 0), -FI_EINVAL);
    EQUAL(fi_close(&b->counter->fid), -FI_EBUSY);
}

static void *add_soon(void *counter) {
    usleep(20000);
    OK(fi_cntr_add(counter, 1));
    /* Again and again, since the error must come after the second wait has begun. */
    while (!__atomic_load_n(incoming, __ATOMIC_RELAXED)) {
        usleep(20000);
        OK(fi_cntr_adderr(counter, 1));
    }
    return NULL;
}

static const enum fi_wait_obj OBJECTS[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

TEST(wait_ends_by_threshold_timeout_or_error) {
    for (size_t i = 0; i < COUNT(OBJECTS); i++) {
        pthread_t thread;
        a = open_node((struct options){.counted = FI_RECV, .counter_wait = OBJECTS[i]});
        OK(fi_cntr_wait(a->counter, 0, 0));
        EQUAL(fi_cntr_wait(a->counter, 1, 10), -FI_ETIMEDOUT);
        *incoming = 0;
        OK(pthread_create(&thread, NULL, add_soon, a->counter));
        OK(fi_cntr_wait(a->counter, 1, -1));
        EQUAL(fi_cntr_wait(a->counter, 2, -1), -FI_EAVAIL);
        __atomic_store_n(incoming, 1, __ATOMIC_RELAXED);
        OK(pthread_join(thread, NULL));
    }
}

TEST(waiting_for_a_counter_makes_progress) {
    for (size_t i = 0; i < COUNT(OBJECTS); i++) {
        struct options options = {.counted = FI_SEND | FI_RECV, .counter_wait = OBJECTS[i]};
        pid_t child = fork_pair(&a, options);
        struct fid *counter = &a->counter->fid;
        struct pollfd wanted = {.events = POLLIN};
        for (uint64_t turn = 0; turn < 6; turn++) {
            OK((turn % 2 == !child ? send_with : receive_with)(a, FI_TAGGED, turn < 2 ? LONG : 8, NULL, 0));
            while (child && OBJECTS[i] == FI_WAIT_FD && fi_cntr_read(a->counter) <= turn) {
                OK(fi_control(counter, FI_GETWAIT, &wanted.fd));
                if (fi_trywait(fabric, &counter, 1) == 0) EQUAL(poll(&wanted, 1, -1), 1);
            }
            OK(fi_cntr_wait(a->counter, turn + 1, -1));
        }
        close_node(a);
        if (!child) return;
        join(child);
    }
}
