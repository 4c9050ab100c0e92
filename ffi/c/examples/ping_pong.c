// Two processes bounce 8 bytes, and the first prints half a round trip's mean time.
// usage: ping_pong ROUNDS [spin]     With `spin`, they are pinned to CPUs 0 and 1 and never yield.
#define _GNU_SOURCE
#include <sched.h>
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const uint64_t TAG = 1, SECOND_NS = 1000000000;
static spinwire_worker worker;
static spinwire_endpoint peer;
static bool spin, completed;

static spinwire_status check(spinwire_status status) {
    if (status >= 0) return status;
    fprintf(stderr, "ping_pong: %s\n", spinwire_last_error());
    exit(1);
}

static void poll_once(void) {
    if (check(spinwire_progress(worker)) == 0 && !spin) sched_yield();
}

// Waits for the one operation that is under way.
static void finish(spinwire_status status) {
    if (check(status) != SPINWIRE_PENDING) return;
    for (completed = false; !completed;) poll_once();
}

static void send_word(uint64_t word) {
    spinwire_status status;
    while ((status = spinwire_try_send_tagged(worker, peer, TAG, &word, sizeof word, NULL)) == SPINWIRE_ERR_FULL)
        poll_once();
    check(status);
}

static uint64_t receive_word(void) {
    const spinwire_endpoint anyone = {0};
    uint64_t word;
    finish(spinwire_recv_tagged(worker, anyone, TAG, SPINWIRE_EXACT, &word, sizeof word, NULL, NULL));
    return word;
}

static void on_completion(void *context, spinwire_worker from, const spinwire_completion *completion) {
    (void)context, (void)from;
    check(completion->status);
    completed = true;
}

// The death of the peer ends this process too.
static void on_event(void *context, spinwire_worker from, const spinwire_event *event) {
    (void)context, (void)from;
    check(event->status);
    if (event->kind == SPINWIRE_EVENT_CONNECTED) peer = event->endpoint;
}

static void connect_pair(bool first, const char *name) {
    spinwire_handler handler = {.size = sizeof handler, .on_completion = on_completion, .on_event = on_event};
    spinwire_connect_options patient = {.size = sizeof patient, .retry_ns = 60 * SECOND_NS};
    spinwire_listener listener;
    spinwire_endpoint connecting;
    check(spinwire_worker_create(NULL, &worker));
    check(spinwire_set_handler(worker, &handler));
    if (first) check(spinwire_connect_listener(worker, name, &patient, &connecting));
    else check(spinwire_listen(worker, name, &listener));
    while (!peer.bits) poll_once();
}

static double bounce(bool first, uint64_t rounds) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (uint64_t round = 0; round < rounds; round++) {
        if (first) send_word(round);
        if (receive_word() != round) exit(1);
        if (!first) send_word(round);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / rounds / 2;
}

int main(int argc, char **argv) {
    uint64_t rounds = argc > 1 ? strtoull(argv[1], NULL, 10) : 200;
    spin = argc > 2;
    char name[64];
    snprintf(name, sizeof name, "ping-pong-%d", (int)getpid());
    pid_t child = fork();
    if (child < 0) return perror("fork"), 1;
    bool first = child != 0;
    if (spin) {
        cpu_set_t cpu;
        CPU_ZERO(&cpu);
        CPU_SET(!first, &cpu);
        if (sched_setaffinity(0, sizeof cpu, &cpu)) return perror("sched_setaffinity"), 1;
    }

    connect_pair(first, name);
    bounce(first, rounds / 10 + 1);
    double mean_ns = bounce(first, rounds);
    finish(spinwire_close(worker, peer, 10 * SECOND_NS, NULL, NULL));
    check(spinwire_worker_destroy(worker));

    int status = 0;
    if (first) {
        printf("{\"mean_ns\": %.1f}\n", mean_ns);
        waitpid(child, &status, 0);
    }
    return status != 0;
}
