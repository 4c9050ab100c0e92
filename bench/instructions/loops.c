// The entries whose names start with "c-": the loops of src/, through the C API, with one peer.
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 32, MESSAGES = 4096, MAX_BYTES = 4096, SETTLING_PASSES = 2000, TAG = 1, ID = 1 };

static spinwire_worker sender, receiver;
static spinwire_endpoint peer, anyone;
static size_t bytes, received;
static _Alignas(64) char payload[MAX_BYTES], buffers[WINDOW][MAX_BYTES];
static spinwire_request receives[WINDOW];

static spinwire_status check(spinwire_status status) {
    if (status >= 0) return status;
    fprintf(stderr, "loops: %s\n", spinwire_last_error());
    exit(1);
}

static void progress(void) {
    check(spinwire_progress(receiver));
    check(spinwire_progress(sender));
}

static void count_message(void *context, spinwire_worker worker, const spinwire_message *message) {
    received += message->len == bytes;
}

static void count_completion(void *context, spinwire_worker worker, const spinwire_completion *done) {
    check(done->status);
    received++;
}

static void finish(spinwire_worker worker, spinwire_request request) {
    spinwire_completion done = {.size = sizeof done};
    while (check(spinwire_test(worker, request, &done)) == SPINWIRE_PENDING) progress();
}

static void send_tagged(void) {
    spinwire_completion done = {.size = sizeof done};
    for (int i = 0; i < WINDOW; i++)
        if (check(spinwire_send_tagged(sender, peer, TAG, payload, bytes, NULL, &done)) == SPINWIRE_PENDING)
            finish(sender, done.request);
}

// Returns how many of the receives are pending.
static int post_receives(void) {
    spinwire_completion done = {.size = sizeof done};
    int pending = 0;
    for (int i = 0; i < WINDOW; i++)
        if (check(spinwire_recv_tagged(receiver, anyone, TAG, SPINWIRE_EXACT, buffers[i], bytes, NULL, &done)) ==
            SPINWIRE_PENDING)
            receives[pending++] = done.request;
    return pending;
}

static void idle(void) {
    for (int i = 0; i < WINDOW; i++) check(spinwire_progress(receiver));
}

static void am_immediate(void) {
    received = 0;
    for (int i = 0; i < WINDOW; i++) {
        spinwire_status status;
        while ((status = spinwire_try_send(sender, peer, ID, payload, bytes, NULL)) == SPINWIRE_ERR_FULL) progress();
        check(status);
    }
    while (received < WINDOW) progress();
}

static void tag_test(void) {
    int pending = post_receives();
    send_tagged();
    for (int i = 0; i < pending; i++) finish(receiver, receives[i]);
}

static void tag_handler(void) {
    received = WINDOW - post_receives();
    send_tagged();
    while (received < WINDOW) progress();
}

static void tag_unexpected(void) {
    send_tagged();
    while (check(spinwire_progress(receiver))) continue;
    check(spinwire_progress(sender));
    int pending = post_receives();
    for (int i = 0; i < pending; i++) finish(receiver, receives[i]);
}

static const struct loop {
    const char *name;
    void (*round)(void);
    spinwire_handler handler;
} LOOPS[] = {
    {"c-idle", idle, {sizeof(spinwire_handler), .on_message = count_message}},
    {"c-am-immediate", am_immediate, {sizeof(spinwire_handler), .on_message = count_message}},
    {"c-tag-test", tag_test, {0}},
    {"c-tag-handler", tag_handler, {sizeof(spinwire_handler), .on_completion = count_completion}},
    {"c-tag-unexpected", tag_unexpected, {0}},
};

static const struct loop *parse(const char *entry) {
    char name[32];
    int peers;
    if (sscanf(entry, "%31[^/]/%zu/%d", name, &bytes, &peers) == 3 && bytes <= MAX_BYTES && peers == 1)
        for (size_t i = 0; i < sizeof LOOPS / sizeof *LOOPS; i++)
            if (!strcmp(name, LOOPS[i].name)) return &LOOPS[i];
    fprintf(stderr, "loops: %s is not LOOP/BYTES/1, with at most %d bytes\n", entry, MAX_BYTES);
    exit(1);
}

static void repeat(const struct loop *loop) {
    for (int i = 0; i < MESSAGES / WINDOW; i++) loop->round();
}

// Callgrind is told to count from the start of this function to its end.
__attribute__((noipa)) void counted(const struct loop *loop) { repeat(loop); }

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        const struct loop *loop = parse(argv[i]);
        char address[SPINWIRE_TEXT_CAPACITY];
        check(spinwire_worker_create(NULL, &sender));
        check(spinwire_worker_create(NULL, &receiver));
        if (loop->handler.size) check(spinwire_set_handler(receiver, &loop->handler));
        check(spinwire_worker_address(receiver, address, sizeof address));
        check(spinwire_connect(sender, address, NULL, &peer));
        spinwire_completion flushed = {.size = sizeof flushed};
        if (check(spinwire_flush(sender, peer, NULL, &flushed)) == SPINWIRE_PENDING) finish(sender, flushed.request);
        for (int pass = 0; pass < SETTLING_PASSES; pass++) progress();
        repeat(loop);
        counted(loop);
        printf("%s %d\n", argv[i], MESSAGES);
        check(spinwire_worker_destroy(sender));
        check(spinwire_worker_destroy(receiver));
    }
}
