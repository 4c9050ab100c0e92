// Holds the C API's topics to what its header says.
#define _GNU_SOURCE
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
#define UNTIL(holds) while (!(holds)) progress()

typedef struct {
    uint64_t stream, next, missed;
    uint32_t end;
    spinwire_status cause;
} account;

static spinwire_worker worker;
static spinwire_publisher ticks, echoes;
static account attached;

static void progress(void) {
    REQUIRE(spinwire_progress(worker) >= 0);
    usleep(50);
}

static void take(void *context, spinwire_worker own, const spinwire_delivery *delivery) {
    account *it = context;
    REQUIRE(spinwire_progress(own) == SPINWIRE_ERR_INVALID);
    REQUIRE(spinwire_subscriber_poll(own, delivery->subscriber, 1, take, it) == SPINWIRE_ERR_INVALID);
    switch (delivery->kind) {
    case SPINWIRE_TOPIC_STARTED:
        it->stream = delivery->stream, it->next = delivery->sequence;
        break;
    case SPINWIRE_TOPIC_MESSAGE:
        REQUIRE(delivery->sequence == it->next++ && delivery->tag == 7 && delivery->len == 8);
        REQUIRE(*(const uint64_t *)delivery->data == delivery->sequence);
        OK(spinwire_publish(own, echoes, 0, delivery->data, delivery->len, NULL));
        break;
    case SPINWIRE_TOPIC_GAP:
        REQUIRE(delivery->sequence == it->next);
        it->next += delivery->count, it->missed += delivery->count;
        break;
    default:
        it->end = delivery->kind, it->cause = delivery->status;
    }
}

static bool admit(void *context, const spinwire_subscriber_info *info) {
    return info->private_data_len != strlen(context) || memcmp(info->private_data, context, strlen(context));
}

static spinwire_status publish_next(void) {
    static uint64_t published;
    uint64_t sequence = published + 1;
    void *room;
    spinwire_status status = sequence % 2 ? spinwire_publish(worker, ticks, 7, &sequence, 8, &published)
                                          : spinwire_publish_claim(worker, ticks, 40, &room);
    if (status == SPINWIRE_OK && sequence % 2 == 0) {
        memcpy(room, &sequence, 8);
        REQUIRE(spinwire_publish_commit(worker, ticks, 7, 41, NULL) == SPINWIRE_ERR_INVALID);
        OK(spinwire_publish_commit(worker, ticks, 7, 8, &published));
    }
    REQUIRE(status != SPINWIRE_OK || published == sequence);
    return status;
}

int main(void) {
    alarm(100);
    char name[SPINWIRE_TEXT_CAPACITY], other[SPINWIRE_TEXT_CAPACITY];
    snprintf(other, sizeof other, "c-echoes-%d", getpid());
    OK(spinwire_worker_create(NULL, &worker));
    OK(spinwire_set_handler(worker, &(spinwire_handler){.size = sizeof(spinwire_handler)}));
    spinwire_publisher_options rules = {.size = sizeof rules, .ring_bytes = 5000, .admit = admit, .context = "stranger"};
    REQUIRE(spinwire_publisher_create(worker, "127.0.0.1:0", &rules, &ticks) == SPINWIRE_ERR_INVALID);
    rules.ring_bytes = 4096;
    OK(spinwire_publisher_create(worker, "127.0.0.1:0", &rules, &ticks));
    OK(spinwire_publisher_create(worker, other, NULL, &echoes));
    OK(spinwire_publisher_name(worker, ticks, name, sizeof name));

    spinwire_subscriber reliable, lossy, stranger, by_handler;
    account slow = {0}, fast = {0}, refused = {0};
    spinwire_subscriber_options how = {.size = sizeof how, .mode = SPINWIRE_MODE_RELIABLE};
    OK(spinwire_subscriber_create(worker, name, &how, &reliable));
    UNTIL(spinwire_subscriber_poll(worker, reliable, 1, take, &slow) == 1);
    OK(spinwire_subscriber_create(worker, name, NULL, &lossy));
    UNTIL(spinwire_subscriber_poll(worker, lossy, 1, take, &fast) == 1);
    how = (spinwire_subscriber_options){.size = sizeof how, .private_data = "stranger", .private_data_len = 8};
    OK(spinwire_subscriber_create(worker, name, &how, &stranger));
    UNTIL(spinwire_subscriber_poll(worker, stranger, 1, take, &refused) == 1);
    REQUIRE(refused.end == SPINWIRE_TOPIC_FAILED && refused.cause == SPINWIRE_ERR_REJECTED);

    while (publish_next() == SPINWIRE_OK) {}
    REQUIRE(publish_next() == SPINWIRE_ERR_FULL && spinwire_subscriber_poll(worker, reliable, 3, take, &slow) == 3);
    spinwire_subscriber_info info = {.size = sizeof info};
    OK(spinwire_publisher_next_subscriber(worker, ticks, 0, &info));
    REQUIRE(info.mode == SPINWIRE_MODE_RELIABLE && info.lag > 50 && info.origin.pid == (uint32_t)getpid());
    REQUIRE(info.origin.uid == geteuid() && !*info.origin.address);
    OK(spinwire_publisher_evict(worker, ticks, info.id));
    REQUIRE(spinwire_publisher_evict(worker, ticks, info.id) == SPINWIRE_ERR_STALE);
    OK(spinwire_publisher_next_subscriber(worker, ticks, info.id, &info));
    REQUIRE(spinwire_publisher_next_subscriber(worker, ticks, info.id, &info) == SPINWIRE_NO_MESSAGE);
    REQUIRE(spinwire_subscriber_poll(worker, reliable, 9, take, &slow) == 1 && slow.cause == SPINWIRE_ERR_EVICTED);
    for (int count = 0; count < 500; count++) OK(publish_next());

    how = (spinwire_subscriber_options){.size = sizeof how, .start = 550, .on_delivery = take, .context = &attached};
    OK(spinwire_subscriber_create(worker, name, &how, &by_handler));
    spinwire_topic_stats stats = {.size = sizeof stats};
    OK(spinwire_publisher_stats(worker, ticks, &stats));
    UNTIL(attached.next == stats.published + 1);
    REQUIRE(attached.stream == stats.stream && stats.evictions == 1 && stats.max_message_bytes == 512);
    OK(spinwire_subscriber_stats(worker, by_handler, &stats));
    OK(spinwire_publisher_close(worker, ticks));
    REQUIRE(publish_next() == SPINWIRE_ERR_CLOSED);
    UNTIL(spinwire_subscriber_poll(worker, lossy, 64, take, &fast) >= 0 && fast.end && attached.end);
    REQUIRE(fast.end == SPINWIRE_TOPIC_CLOSED && attached.end == SPINWIRE_TOPIC_CLOSED && fast.next == attached.next);
    OK(spinwire_subscriber_stats(worker, lossy, &stats));
    REQUIRE(stats.missed == fast.missed && fast.missed > 400);

    OK(spinwire_publisher_destroy(worker, ticks));
    OK(spinwire_subscriber_destroy(worker, by_handler));
    REQUIRE(publish_next() == SPINWIRE_ERR_STALE && spinwire_subscriber_destroy(worker, by_handler) == SPINWIRE_ERR_STALE);
    // This frees the others.
    OK(spinwire_worker_destroy(worker));
    OK(spinwire_worker_create(NULL, &worker));
    REQUIRE(spinwire_publish(worker, echoes, 0, "", 0, NULL) == SPINWIRE_ERR_STALE);
    OK(spinwire_publisher_create(worker, other, NULL, &echoes));
    OK(spinwire_worker_destroy(worker));
    puts("ok");
}
