// Holds what a program in production needs: signals, heartbeats, draining, and knowing its peers.
#define _GNU_SOURCE
#include <signal.h>
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define REQUIRE(holds) \
    do { \
        if (!(holds)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #holds, spinwire_last_error()), exit(1); \
    } while (0)
#define OK(call) REQUIRE((call) == SPINWIRE_OK)
#define UNTIL(holds) while (!(holds)) spinwire_progress(gateway), spinwire_progress(client), usleep(50)

static spinwire_worker gateway, client;
static spinwire_endpoint to_gateway, to_client;
static spinwire_origin caller;
static uint32_t events;
static int orders;
static volatile sig_atomic_t is_signalled;

static bool has_seen(uint32_t kind) { return events >> kind & 1; }

static void on_event(void *context, spinwire_worker worker, const spinwire_event *event) {
    (void)context, (void)worker;
    events |= 1u << event->kind;
}

static void on_message(void *context, spinwire_worker worker, const spinwire_message *message) {
    (void)context, (void)worker;
    orders += message->len == 3 && !memcmp(message->data, "buy", 3);
}

static bool on_request(void *context, spinwire_worker worker, const spinwire_connect_request *request) {
    (void)context, (void)worker;
    caller = request->origin, to_client = request->endpoint;
    return true;
}

static void on_alarm(int number) {
    (void)number;
    is_signalled = spinwire_signal(gateway) == SPINWIRE_OK;
}

static spinwire_worker create(const char *setting) {
    const char *settings[] = {setting, NULL};
    spinwire_worker_options options = {.size = sizeof options, .settings = settings};
    spinwire_handler handler = {sizeof handler, NULL, on_message, NULL, on_event, on_request};
    spinwire_worker worker;
    OK(spinwire_worker_create(&options, &worker));
    OK(spinwire_set_handler(worker, &handler));
    return worker;
}

static void posix_signal_ends_a_wait(const char *setting) {
    gateway = create(setting), is_signalled = 0;
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
    OK(spinwire_wait(gateway, SPINWIRE_FOREVER));
    REQUIRE(is_signalled);
    OK(spinwire_worker_destroy(gateway));
}

static void listener_knows_its_caller_and_lists_it(void) {
    char name[32], order[] = "buy";
    spinwire_listener listener;
    spinwire_connect_options options = {.size = sizeof options, .transport = "pigeon"};
    gateway = create("heartbeat_timeout=10ms"), client = create(NULL);
    snprintf(name, sizeof name, "c-production-%d", getpid());
    OK(spinwire_listen(gateway, name, &listener));
    REQUIRE(spinwire_connect_listener(client, name, &options, &to_gateway) == SPINWIRE_ERR_INVALID);
    options.transport = "shm";
    OK(spinwire_connect_listener(client, name, &options, &to_gateway));
    OK(spinwire_send_copy(client, to_gateway, 1, order, 3, NULL));
    order[0] = 0;
    UNTIL(orders == 1);
    REQUIRE(caller.pid == (uint32_t)getpid() && caller.uid == geteuid() && !caller.address[0]);

    spinwire_endpoint listed[2];
    size_t count;
    OK(spinwire_endpoints(gateway, NULL, 0, &count));
    REQUIRE(count == 1 && spinwire_endpoints(gateway, NULL, 1, &count) == SPINWIRE_ERR_INVALID);
    OK(spinwire_endpoints(gateway, listed, 2, &count));
    REQUIRE(count == 1 && listed[0].bits == to_client.bits);
}

static void stopped_peer_is_silent_and_behind(void) {
    spinwire_endpoint_info info = {.size = sizeof info};
    while (spinwire_try_send_tagged(gateway, to_client, 1, "", 0, NULL) == SPINWIRE_OK) continue;
    do {
        spinwire_progress(gateway), usleep(500);
        OK(spinwire_endpoint_query(gateway, to_client, &info));
    } while (!info.is_silent);
    REQUIRE(has_seen(SPINWIRE_EVENT_SILENT) && info.since_heard_ns >= 10000000);
    REQUIRE(info.unread_messages > 0 && info.blocked_by != 0 && info.origin.pid == caller.pid);
    events = 0;
    UNTIL(has_seen(SPINWIRE_EVENT_RESPONSIVE));
}

static void drain_delivers_what_was_accepted(void) {
    for (int i = 0; i < 2000; i++) OK(spinwire_send_copy(client, to_gateway, 1, "buy", 3, NULL));
    REQUIRE(spinwire_drain(gateway, to_client, SPINWIRE_FOREVER, NULL, NULL) == SPINWIRE_PENDING);
    UNTIL(has_seen(SPINWIRE_EVENT_DRAINING));
    REQUIRE(spinwire_send_tagged_copy(client, to_gateway, 1, "late", 4, NULL) == SPINWIRE_ERR_CLOSED);
    UNTIL(has_seen(SPINWIRE_EVENT_CLOSED));
    REQUIRE(orders == 2001);
}

int main(void) {
    posix_signal_ends_a_wait("may_sleep=yes");
    posix_signal_ends_a_wait("may_sleep=no");
    listener_knows_its_caller_and_lists_it();
    stopped_peer_is_silent_and_behind();
    drain_delivers_what_was_accepted();
    OK(spinwire_worker_destroy(gateway));
    OK(spinwire_worker_destroy(client));
    puts("ok");
}
