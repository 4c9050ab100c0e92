// Holds the C API to what its header says. Two workers live in this one thread.
#define _GNU_SOURCE
#include <poll.h>
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(holds) \
    do { \
        if (!(holds)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #holds, spinwire_last_error()), exit(1); \
    } while (0)
#define OK(call) REQUIRE((call) == SPINWIRE_OK)
#define UNTIL(holds) while (!(holds)) poll_both()

enum { LONG = 300000 };
static const spinwire_endpoint anyone;
static spinwire_worker a, b;
static spinwire_endpoint a_to_b, b_to_a;
static spinwire_completion done = {.size = sizeof done};
static unsigned char pattern[LONG], room[LONG];
static struct {
    int messages;
    uint16_t id;
    char header[SPINWIRE_MAX_HEADER_BYTES + 1];
    bool lent, closed;
    spinwire_stored kept;
    uint64_t completed;
} seen;

static void poll_both(void) {
    REQUIRE(spinwire_progress(a) >= 0 && spinwire_progress(b) >= 0);
    usleep(50);
}

static spinwire_status finish(spinwire_status status) {
    spinwire_request request = done.request;
    if (status == SPINWIRE_PENDING) UNTIL((status = spinwire_test(a, request, &done)) != SPINWIRE_PENDING);
    return status;
}

static void on_message(void *context, spinwire_worker worker, const spinwire_message *message) {
    REQUIRE(context == &seen && message->user_data == 42);
    REQUIRE(spinwire_progress(worker) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_worker_destroy(worker) == SPINWIRE_ERR_INVALID);
    seen.messages++, seen.id = message->id, seen.lent = message->data != NULL;
    memset(seen.header, 0, sizeof seen.header);
    memcpy(seen.header, message->header, message->header_len);
    OK(spinwire_keep(worker, &seen.kept));
    REQUIRE(spinwire_keep(worker, &seen.kept) == SPINWIRE_ERR_INVALID);
}

static void on_completion(void *context, spinwire_worker worker, const spinwire_completion *completion) {
    (void)context, (void)worker;
    OK(completion->status);
    seen.completed = completion->user_data;
}

static void on_event(void *context, spinwire_worker worker, const spinwire_event *event) {
    (void)context;
    if (event->kind == SPINWIRE_EVENT_CONNECTED) OK(spinwire_set_endpoint_data(worker, b_to_a = event->endpoint, 42));
    seen.closed |= event->kind == SPINWIRE_EVENT_CLOSED;
}

static bool on_request(void *context, spinwire_worker worker, const spinwire_connect_request *request) {
    (void)context, (void)worker;
    return request->private_data_len == 6 && !memcmp(request->private_data, "friend", 6);
}

static void listener_rejects_and_accepts(void) {
    const char *settings[] = {"may_sleep=yes", "credit_bytes = 64 KiB", NULL};
    spinwire_worker_options options = {.size = sizeof options, .settings = settings};
    spinwire_handler handler = {sizeof handler, &seen, on_message, on_completion, on_event, on_request};
    spinwire_connect_options friendly = {.size = sizeof friendly, .private_data = "friend", .private_data_len = 6};
    spinwire_endpoint_info info = {.size = sizeof info};
    spinwire_listener listener;
    char name[SPINWIRE_TEXT_CAPACITY];
    OK(spinwire_worker_create(NULL, &a));
    OK(spinwire_worker_create(&options, &b));
    OK(spinwire_set_handler(b, &handler));
    snprintf(name, sizeof name, "contract-%d", (int)getpid());
    OK(spinwire_listen(b, name, &listener));
    REQUIRE(spinwire_listener_name(b, listener, name, 3) == SPINWIRE_ERR_TRUNCATED);
    OK(spinwire_listener_name(b, listener, name, sizeof name));

    OK(spinwire_connect_listener(a, name, NULL, &a_to_b));
    REQUIRE(finish(spinwire_flush(a, a_to_b, NULL, &done)) == SPINWIRE_ERR_REJECTED);
    OK(spinwire_release(a, a_to_b));
    REQUIRE(spinwire_fence(a, a_to_b) == SPINWIRE_ERR_STALE);
    OK(spinwire_connect_listener(a, name, &friendly, &a_to_b));
    UNTIL(b_to_a.bits);
    OK(spinwire_stop_listening(b, listener));
    OK(spinwire_endpoint_query(b, b_to_a, &info));
    REQUIRE(info.status == SPINWIRE_OK && !strcmp(info.transport, "shm") && info.private_data_len == 6);
    REQUIRE(info.immediate_limit >= SPINWIRE_MIN_IMMEDIATE_BYTES && info.user_data == 42);
}

static void active_messages_are_lent_kept_and_fetched(void) {
    spinwire_options labelled = {.size = sizeof labelled, .header = "top", .header_len = 3, .user_data = 9};
    OK(spinwire_pause(b, b_to_a));
    OK(spinwire_try_send(a, a_to_b, 5, pattern, 100, &labelled));
    UNTIL(spinwire_progress(b) > 0);
    REQUIRE(seen.messages == 0);
    OK(spinwire_resume(b, b_to_a));
    UNTIL(seen.messages == 1);
    REQUIRE(seen.id == 5 && seen.lent && !strcmp(seen.header, "top"));
    OK(spinwire_discard(b, seen.kept));
    REQUIRE(spinwire_discard(b, seen.kept) == SPINWIRE_ERR_STALE);

    spinwire_status sent = spinwire_send(a, a_to_b, 6, pattern, LONG, NULL, &done);
    UNTIL(seen.messages == 2);
    REQUIRE(!seen.lent && spinwire_fetch(b, seen.kept, room, LONG, &labelled, NULL) == SPINWIRE_PENDING);
    OK(finish(sent));
    UNTIL(seen.completed == 9);
    REQUIRE(!memcmp(room, pattern, LONG));
}

static void tagged_messages_are_probed_truncated_and_cancelled(void) {
    spinwire_options synchronous = {.size = sizeof synchronous, .flags = SPINWIRE_SYNCHRONOUS, .extra = 77};
    spinwire_envelope envelope = {.size = sizeof envelope};
    spinwire_stored claimed;
    REQUIRE(spinwire_send_tagged(b, b_to_a, 0x123, pattern, 50, &synchronous, &done) == SPINWIRE_PENDING);
    OK(spinwire_forget(b, done.request));
    UNTIL(spinwire_probe(a, a_to_b, 0x100, 0xf00, &envelope, &claimed) != SPINWIRE_NO_MESSAGE);
    REQUIRE(envelope.tag == 0x123 && envelope.extra == 77 && envelope.len == 50);
    REQUIRE(spinwire_probe(a, anyone, 0, 0, NULL, NULL) == SPINWIRE_NO_MESSAGE);
    REQUIRE(spinwire_fetch(a, claimed, room, 10, NULL, &done) == SPINWIRE_ERR_TRUNCATED && done.len == 50);

    REQUIRE(spinwire_recv_tagged(a, anyone, 1, SPINWIRE_EXACT, NULL, 0, NULL, &done) == SPINWIRE_PENDING);
    spinwire_request request = done.request;
    REQUIRE(spinwire_wait_for(a, request, 1000, &done) == SPINWIRE_PENDING);
    OK(spinwire_cancel(a, request));
    REQUIRE(spinwire_test(a, request, &done) == SPINWIRE_ERR_CANCELLED);
    REQUIRE(spinwire_test(a, request, &done) == SPINWIRE_ERR_STALE);
}

static void remote_memory_is_written_read_and_counted(void) {
    static uint64_t words[8];
    const uint32_t rights = SPINWIRE_ACCESS_READ | SPINWIRE_ACCESS_WRITE | SPINWIRE_ACCESS_ATOMIC;
    spinwire_options notify = {.size = sizeof notify, .flags = SPINWIRE_NOTIFY, .notify_id = 8};
    spinwire_options fetch = {.size = sizeof fetch, .flags = SPINWIRE_FETCH | SPINWIRE_32_BITS};
    spinwire_region region;
    spinwire_key key, damaged;
    uint64_t earlier;
    OK(spinwire_register(b, words, sizeof words, rights, &region, &key));
    OK(finish(spinwire_put(a, a_to_b, &key, 16, pattern, 40, &notify, &done)));
    UNTIL(seen.id == 8);
    REQUIRE(!memcmp(&words[2], pattern, 40));
    OK(spinwire_try_put(a, a_to_b, &key, 56, "12345678", 8));
    OK(spinwire_fence(a, a_to_b));
    OK(finish(spinwire_get(a, a_to_b, &key, 57, room, 3, NULL, &done)));
    REQUIRE(!memcmp(room, "234", 3));
    OK(spinwire_update_region(b, region, 0, SPINWIRE_ATOMIC_ADD, 0x500000005, 0, NULL, &earlier));
    OK(finish(spinwire_atomic(a, a_to_b, &key, 0, SPINWIRE_ATOMIC_COMPARE_SWAP, 6, 5, &fetch, &done)));
    REQUIRE(earlier == 0 && done.fetched == 5 && words[0] != 0x500000005);
    OK(finish(spinwire_flush_all(a, NULL, &done)));

    damaged = key, damaged.bytes[20] ^= 1;
    REQUIRE(spinwire_try_put(a, a_to_b, &damaged, 0, "x", 1) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_try_put(a, a_to_b, &key, 64, "x", 1) == SPINWIRE_ERR_OUT_OF_BOUNDS);
    OK(spinwire_deregister(b, region, NULL, NULL));
    REQUIRE(finish(spinwire_get(a, a_to_b, &key, 0, room, 8, NULL, &done)) == SPINWIRE_ERR_STALE_KEY);
    REQUIRE(finish(spinwire_flush(a, a_to_b, NULL, &done)) == SPINWIRE_ERR_STALE_KEY);
}

static void armed_descriptor_wakes_on_a_message_and_on_a_signal(void) {
    struct pollfd watched = {.events = POLLIN};
    REQUIRE(spinwire_arm(a) == SPINWIRE_ERR_INVALID);
    OK(spinwire_descriptor(b, &watched.fd));
    for (int by_signal = 0; by_signal < 2; by_signal++) {
        UNTIL(spinwire_arm(b) == SPINWIRE_OK && poll(&watched, 1, 0) == 0);
        OK(by_signal ? spinwire_signal(b) : spinwire_try_send_tagged(a, a_to_b, 3, NULL, 0, NULL));
        REQUIRE(poll(&watched, 1, 10000) == 1);
    }
}

static void structs_of_other_versions_are_honoured(void) {
    struct { spinwire_options known; uint64_t newer; } options = {{.size = sizeof options}, 0};
    OK(spinwire_try_send_tagged(a, a_to_b, 3, NULL, 0, &options.known));
    options.newer = 1;
    REQUIRE(spinwire_try_send_tagged(a, a_to_b, 3, NULL, 0, &options.known) == SPINWIRE_ERR_UNAVAILABLE);
    spinwire_stats stats = {.size = offsetof(spinwire_stats, bytes_sent), .bytes_sent = 1};
    OK(spinwire_endpoint_stats(a, a_to_b, &stats));
    REQUIRE(stats.messages_sent == 5 && stats.bytes_sent == 1);
    stats.size = 0;
    REQUIRE(spinwire_worker_stats(a, &stats) == SPINWIRE_ERR_INVALID);
}

static void bad_arguments_are_errors_that_name_the_cause(void) {
    const char *settings[] = {"pears=3", NULL};
    spinwire_worker_options misspelt = {.size = sizeof misspelt, .settings = settings};
    spinwire_options wrong = {.size = sizeof wrong, .flags = SPINWIRE_FETCH};
    spinwire_worker none = {0};
    spinwire_endpoint peer;
    REQUIRE(spinwire_worker_create(&misspelt, &none) == SPINWIRE_ERR_INVALID);
    REQUIRE(strstr(spinwire_last_error(), "`peers`"));
    REQUIRE(spinwire_worker_create(NULL, NULL) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_progress(none) == SPINWIRE_ERR_STALE);
    REQUIRE(spinwire_connect(a, NULL, NULL, &peer) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_connect(a, "spinwire:41", NULL, &peer) == SPINWIRE_ERR_INVALID);
    REQUIRE(strstr(spinwire_last_error(), "cut short"));
    REQUIRE(spinwire_try_send(a, anyone, 1, "x", 1, NULL) == SPINWIRE_ERR_STALE);
    REQUIRE(spinwire_try_send(a, a_to_b, 1, NULL, 1, NULL) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_try_send(a, a_to_b, 1, pattern, LONG, NULL) == SPINWIRE_ERR_TOO_LONG);
    REQUIRE(spinwire_try_send(a, a_to_b, 1, "x", 1, &wrong) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_free_shared(a, room) == SPINWIRE_ERR_INVALID);
    for (spinwire_status status = SPINWIRE_ERR_FORKED; status <= SPINWIRE_BUSY; status++)
        REQUIRE(strcmp(spinwire_status_message(status), spinwire_status_message(99)));
}

static void destroyed_worker_stays_stale_when_its_place_is_reused(void) {
    OK(finish(spinwire_close(a, a_to_b, 10000000000, NULL, &done)));
    UNTIL(seen.closed);
    spinwire_worker old = a;
    OK(spinwire_worker_destroy(a));
    OK(spinwire_worker_create(NULL, &a));
    REQUIRE(spinwire_progress(old) == SPINWIRE_ERR_STALE && spinwire_signal(old) == SPINWIRE_ERR_STALE);
    REQUIRE(spinwire_worker_destroy(old) == SPINWIRE_ERR_STALE);
    OK(spinwire_worker_destroy(a));
    OK(spinwire_worker_destroy(b));
}

int main(void) {
    for (size_t at = 0; at < LONG; at++) pattern[at] = (unsigned char)(at * 7 + at / 251);
    listener_rejects_and_accepts();
    active_messages_are_lent_kept_and_fetched();
    tagged_messages_are_probed_truncated_and_cancelled();
    remote_memory_is_written_read_and_counted();
    armed_descriptor_wakes_on_a_message_and_on_a_signal();
    structs_of_other_versions_are_honoured();
    bad_arguments_are_errors_that_name_the_cause();
    destroyed_worker_stays_stale_when_its_place_is_reused();
    puts("ok");
}
