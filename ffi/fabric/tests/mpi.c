/* The point-to-point, collective and one-sided rules of MPI, on any even number of ranks.
 *
 * The arguments `threads` and `windows` add those tests.
 *
 * It uses nothing of Spinwire's, so it must pass on Open MPI's own transport too. */

#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition); \
            MPI_Abort(WORLD, 1);                                               \
        }                                                                      \
    } while (0)

enum { LONGEST = 3 << 20, UNEXPECTED = 100000 };

/* Around the limits of injected, single-frame and eager messages. */
static const int LENGTHS[] = {0, 1, 8, 1024, 1025, 4096, 16385, 70000, 300000, LONGEST};

/* Each even rank leads a pair, and sends to its odd partner. */
static int rank, ranks, partner, leads;
static uint8_t outgoing[LONGEST], incoming[LONGEST + 1];

static uint8_t pattern(int at, int seed) { return (uint8_t)(at * 7 + at / 251 + seed); }

static uint8_t *filled(uint8_t *bytes, int len, int seed) {
    for (int at = 0; at < len; at++) bytes[at] = pattern(at, seed);
    return bytes;
}

static int holds(const uint8_t *bytes, int len, int seed) {
    for (int at = 0; at < len; at++)
        if (bytes[at] != pattern(at, seed)) return 0;
    return 1;
}

static int bytes_of(const MPI_Status *status) {
    int len;
    MPI_Get_count(status, MPI_BYTE, &len);
    return len;
}

static void tell(int tag) { MPI_Send(NULL, 0, MPI_BYTE, partner, tag, WORLD); }
static void hear(int tag) { MPI_Recv(NULL, 0, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE); }

/* First, so that no pair is connected yet. */
static void all_ranks_may_start_sending_at_once(void) {
    MPI_Request requests[2 * ranks];
    int received[ranks];
    for (int peer = 0; peer < ranks; peer++) MPI_Isend(&rank, 1, MPI_INT, peer, 0, WORLD, &requests[peer]);
    for (int peer = 0; peer < ranks; peer++)
        MPI_Irecv(&received[peer], 1, MPI_INT, peer, 0, WORLD, &requests[ranks + peer]);
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < ranks; peer++) CHECK(received[peer] == peer);
}

static void every_length_arrives_whole_also_at_oneself(void) {
    for (int step = 0; step < 2; step++)
        for (int i = 0; i < COUNT(LENGTHS); i++) {
            int len = LENGTHS[i], from = (rank + ranks - step) % ranks;
            MPI_Status status;
            MPI_Sendrecv(filled(outgoing, len, rank + i), len, MPI_BYTE, (rank + step) % ranks, i,
                         incoming, LONGEST, MPI_BYTE, from, i, WORLD, &status);
            CHECK(bytes_of(&status) == len && holds(incoming, len, from + i));
        }
}

static void wildcards_report_source_and_tag(void) {
    enum { EACH = 20 };
    for (int i = 0; i < EACH && rank != 0; i++) {
        int value = rank * 100 + i;
        MPI_Send(&value, 1, MPI_INT, 0, i, WORLD);
    }
    if (rank != 0) return;
    int next[ranks], value;
    MPI_Status status;
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    CHECK(value == status.MPI_SOURCE * 100);
    for (int peer = 0; peer < ranks; peer++) next[peer] = peer == status.MPI_SOURCE;
    for (int i = 1; i < EACH * (ranks - 1); i++) {
        int source = i < 5 ? ranks - 1 : MPI_ANY_SOURCE;
        MPI_Recv(&value, 1, MPI_INT, source, MPI_ANY_TAG, WORLD, &status);
        CHECK(source == MPI_ANY_SOURCE || status.MPI_SOURCE == source);
        CHECK(status.MPI_TAG == next[status.MPI_SOURCE]++);
        CHECK(value == status.MPI_SOURCE * 100 + status.MPI_TAG);
    }
}

static void short_message_does_not_overtake_long_one(void) {
    enum { MESSAGES = 2 * COUNT(LENGTHS) };
    MPI_Request requests[MESSAGES];
    MPI_Status status;
    filled(outgoing, LONGEST, 3);
    for (int i = 0; i < MESSAGES; i++) {
        int len = LENGTHS[i * 7 % COUNT(LENGTHS)];
        if (leads) {
            MPI_Isend(outgoing, len, MPI_BYTE, partner, 1, WORLD, &requests[i]);
        } else {
            MPI_Recv(incoming, LONGEST, MPI_BYTE, partner, 1, WORLD, &status);
            CHECK(bytes_of(&status) == len && holds(incoming, len, 3));
        }
    }
    if (leads) MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void synchronous_send_waits_for_its_receive(void) {
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        int len = LENGTHS[i], done;
        if (leads) {
            MPI_Request request;
            MPI_Issend(filled(outgoing, len, i), len, MPI_BYTE, partner, 1, WORLD, &request);
            hear(2);
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
            tell(3);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Probe(partner, 1, WORLD, MPI_STATUS_IGNORE);
            tell(2);
            hear(3);
            MPI_Recv(incoming, len, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(incoming, len, i));
        }
    }
}

static void probe_sees_and_matched_probe_hides(void) {
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        int len = LENGTHS[i], found;
        MPI_Status status;
        MPI_Message message;
        if (leads) {
            MPI_Send(filled(outgoing, len, i), len, MPI_BYTE, partner, 10 + i, WORLD);
            continue;
        }
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == partner && status.MPI_TAG == 10 + i && bytes_of(&status) == len);
        MPI_Mprobe(partner, 10 + i, WORLD, &message, &status);
        CHECK(bytes_of(&status) == len);
        MPI_Iprobe(partner, 10 + i, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Mrecv(incoming, len, MPI_BYTE, &message, &status);
        CHECK(bytes_of(&status) == len && holds(incoming, len, i));
    }
}

static void cancelled_receive_takes_no_message(void) {
    int sources[] = {partner, MPI_ANY_SOURCE}, untouched = -1, value, cancelled;
    for (int i = 0; i < COUNT(sources); i++) {
        MPI_Request request;
        MPI_Status status;
        MPI_Irecv(&untouched, 1, MPI_INT, sources[i], 1, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    }
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, partner, 1, &value, 1, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(value == partner && untouched == -1);
}

static void truncation_fails_only_the_receive(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 2; i < COUNT(LENGTHS); i++) {
        int len = LENGTHS[i], room = len / 2, class;
        if (leads) {
            CHECK(MPI_Send(filled(outgoing, len, i), len, MPI_BYTE, partner, 1, WORLD) == MPI_SUCCESS);
            continue;
        }
        MPI_Error_class(MPI_Recv(incoming, room, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE && holds(incoming, room, i));
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void unexpected_messages_do_not_stall_their_sender(void) {
    static int values[UNEXPECTED];
    static MPI_Request requests[UNEXPECTED];
    if (rank == 0) {
        for (int i = 0; i < UNEXPECTED; i++) {
            values[i] = i;
            MPI_Isend(&values[i], 1, MPI_INT, partner, 1, WORLD, &requests[i]);
            /* Open MPI's own transport is slow with a long queue of sends. */
            if (i % 1000 == 999) MPI_Waitall(1000, &requests[i - 999], MPI_STATUSES_IGNORE);
        }
        tell(2);
    } else if (rank == 1) {
        hear(2);
        for (int i = 0; i < UNEXPECTED; i++) {
            MPI_Recv(&values[i], 1, MPI_INT, i % 2 ? partner : MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(values[i] == i);
        }
    }
}

static void derived_types_skip_their_gaps(void) {
    int counts[] = {3, 50000};
    for (int i = 0; i < COUNT(counts); i++) {
        int count = counts[i];
        MPI_Datatype strided;
        MPI_Type_vector(count, 1, leads ? 3 : 2, MPI_INT, &strided);
        MPI_Type_commit(&strided);
        int *values = calloc(3 * count, sizeof *values);
        if (leads) {
            for (int at = 0; at < 3 * count; at++) values[at] = at + 1;
            MPI_Send(values, 1, strided, partner, 1, WORLD);
        } else {
            MPI_Recv(values, 1, strided, partner, 1, WORLD, MPI_STATUS_IGNORE);
            for (int at = 0; at < count; at++) CHECK(values[2 * at] == 3 * at + 1 && !values[2 * at + 1]);
        }
        free(values);
        MPI_Type_free(&strided);
    }
}

static void communicators_keep_their_messages_apart(void) {
    MPI_Comm copies[3], reversed;
    MPI_Request requests[COUNT(copies)];
    int sent[COUNT(copies)], value, place;
    for (int i = 0; i < COUNT(copies); i++) MPI_Comm_dup(WORLD, &copies[i]);
    for (int i = 0; i < COUNT(copies); i++) {
        sent[i] = i;
        MPI_Isend(&sent[i], 1, MPI_INT, partner, 1, copies[i], &requests[i]);
    }
    for (int i = COUNT(copies) - 1; i >= 0; i--) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i], MPI_STATUS_IGNORE);
        CHECK(value == i);
    }
    MPI_Waitall(COUNT(copies), requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT(copies); i++) MPI_Comm_free(&copies[i]);

    MPI_Status status;
    MPI_Comm_split(WORLD, rank / 2, -rank, &reversed);
    MPI_Comm_rank(reversed, &place);
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - place, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, &status);
    CHECK(place == leads && value == partner && status.MPI_SOURCE == 1 - place);
    MPI_Comm_free(&reversed);
}

static void collectives_give_the_right_results(void) {
    int counts[] = {1, 20000};
    for (int i = 0; i < COUNT(counts); i++) {
        int count = counts[i], all = count * ranks, root = ranks - 1, sum = ranks * (ranks - 1) / 2;
        int *own = malloc(all * sizeof *own), *result = malloc(all * sizeof *result);
        for (int at = 0; at < all; at++) result[at] = own[at] = rank + 10 * at;
        MPI_Bcast(result, all, MPI_INT, root, WORLD);
        for (int at = 0; at < all; at++) CHECK(result[at] == root + 10 * at);
        MPI_Allreduce(own, result, all, MPI_INT, MPI_SUM, WORLD);
        for (int at = 0; at < all; at++) CHECK(result[at] == sum + 10 * at * ranks);
        MPI_Alltoall(own, count, MPI_INT, result, count, MPI_INT, WORLD);
        for (int at = 0; at < all; at++) CHECK(result[at] == at / count + 10 * (rank * count + at % count));
        MPI_Scatter(own, count, MPI_INT, result, count, MPI_INT, root, WORLD);
        for (int at = 0; at < count; at++) CHECK(result[at] == root + 10 * (rank * count + at));
        MPI_Request request;
        MPI_Iallgather(own, count, MPI_INT, result, count, MPI_INT, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int at = 0; at < all; at++) CHECK(result[at] == at / count + 10 * (at % count));
        free(own);
        free(result);
    }
}

enum { THREADS = 3, ROUNDS = 40 };

static void *exchange_on_own_tag(void *number) {
    int tag = (int)(intptr_t)number;
    uint8_t *out = malloc(70000), *in = malloc(70000);
    for (int round = 0; round < ROUNDS; round++) {
        int len = round % 8 ? round : 70000;
        MPI_Sendrecv(filled(out, len, rank + tag), len, MPI_BYTE, partner, tag, in, len, MPI_BYTE, partner, tag,
                     WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, len, partner + tag));
    }
    free(out);
    free(in);
    return NULL;
}

static void threads_send_and_receive_at_once(void) {
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, exchange_on_own_tag, (void *)i));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void puts_and_gets_of_every_length_arrive_by_the_fence(void) {
    MPI_Win window;
    uint8_t *exposed = calloc(LONGEST + 2, 1);
    MPI_Win_create(exposed, LONGEST + 2, 1, MPI_INFO_NULL, WORLD, &window);
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        int len = LENGTHS[i];
        MPI_Win_fence(0, window);
        MPI_Put(filled(outgoing, len, rank + i), len, MPI_BYTE, partner, 1, len, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(exposed + 1, len, partner + i) && !exposed[0] && !exposed[len + 1]);
        MPI_Get(incoming, len, MPI_BYTE, partner, 1, len, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(incoming, len, rank + i));
    }
    MPI_Win_free(&window);
    free(exposed);
}

static void atomics_of_all_ranks_add_up(void) {
    enum { ELEMENTS = 3000, EACH = 10 };
    static struct {
        int64_t tickets, winner;
        double sums[ELEMENTS];
    } exposed;
    static double ones[ELEMENTS];
    int64_t one = 1, zero = 0, own = rank + 1, ticket, tickets = 0, earlier, wins;
    MPI_Win window;
    for (int at = 0; at < ELEMENTS; at++) ones[at] = 1;
    MPI_Win_create(&exposed, sizeof exposed, 8, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < EACH; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        tickets += ticket;
    }
    MPI_Compare_and_swap(&own, &zero, &earlier, MPI_INT64_T, 0, 1, window);
    MPI_Accumulate(ones, ELEMENTS, MPI_DOUBLE, 0, 2, ELEMENTS, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    wins = earlier == 0;
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT64_T, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wins, 1, MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(tickets == EACH * ranks * (EACH * ranks - 1) / 2 && wins == 1);
    for (int at = 0; at < ELEMENTS && rank == 0; at++) CHECK(exposed.sums[at] == ranks);
}

static void exclusive_lock_guards_a_dynamic_window(void) {
    static int total;
    MPI_Win window;
    MPI_Aint address;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, &total, sizeof total);
    MPI_Get_address(&total, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 0, WORLD);
    for (int i = 0, value; i < 3; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_INT, 0, address, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, address, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    MPI_Win_detach(window, &total);
    MPI_Win_free(&window);
    CHECK(total == (rank == 0 ? 3 * ranks : 0));
}

/* Last, and with no barrier after it, so that the senders finalize while their messages wait. */
static void completed_sends_outlive_their_sender(void) {
    for (int i = 0; i < 5000; i++) {
        if (leads) {
            MPI_Send(filled(outgoing, 2000, i), 2000, MPI_BYTE, partner, 1, WORLD);
        } else {
            MPI_Recv(incoming, 2000, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(incoming, 2000, i));
        }
    }
}

static int passed;

static void run(void (*test)(void)) {
    test();
    MPI_Barrier(WORLD);
    passed++;
}

static int is_among(const char *word, char **arguments) {
    while (*arguments && strcmp(*arguments, word)) arguments++;
    return *arguments != NULL;
}

int main(int argc, char **argv) {
    int wanted = is_among("threads", argv) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    void (*const tests[])(void) = {
        all_ranks_may_start_sending_at_once,
        every_length_arrives_whole_also_at_oneself,
        wildcards_report_source_and_tag,
        short_message_does_not_overtake_long_one,
        synchronous_send_waits_for_its_receive,
        probe_sees_and_matched_probe_hides,
        cancelled_receive_takes_no_message,
        truncation_fails_only_the_receive,
        unexpected_messages_do_not_stall_their_sender,
        derived_types_skip_their_gaps,
        communicators_keep_their_messages_apart,
        collectives_give_the_right_results,
    };
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks % 2 == 0 && provided >= wanted);
    partner = rank ^ 1;
    leads = rank % 2 == 0;
    for (int i = 0; i < COUNT(tests); i++) run(tests[i]);
    if (wanted == MPI_THREAD_MULTIPLE) run(threads_send_and_receive_at_once);
    if (is_among("windows", argv)) {
        run(puts_and_gets_of_every_length_arrive_by_the_fence);
        run(atomics_of_all_ranks_add_up);
        run(exclusive_lock_guards_a_dynamic_window);
    }
    completed_sends_outlive_their_sender();
    MPI_Finalize();
    if (rank == 1) printf("%d tests passed on %d ranks\n", passed + 1, ranks);
    return 0;
}
