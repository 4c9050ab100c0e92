/* Tests of the provider through the real libfabric, against what its manual pages promise. */

#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EQUAL(actual, expected) equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
/* A call that may ask to be tried again. */
#define RETRY(call)                                      \
    do {                                                 \
        ssize_t result_;                                 \
        while ((result_ = (call)) == -FI_EAGAIN) pump(); \
        equal(result_, 0, #call, __FILE__, __LINE__);    \
    } while (0)

/* Each test runs in a process of its own, with a deadline, and with `fabric` and `domain` open. */
#define TEST(name)                                                                 \
    static void name(void);                                                        \
    __attribute__((constructor)) static void add_##name(void) { add(#name, name); } \
    static void name(void)

enum { NAME_BYTES = 64, LONG = 1 << 20 };

/* An endpoint with a vector and a queue of its own. */
struct node {
    struct fid_ep *ep;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    char name[NAME_BYTES];
};

/* Zeros stand for all capabilities, the tagged format, no waiting, a completion for everything, no
 * counter and no service. */
struct options {
    uint64_t caps, bind_flags, op_flags, order, counted;
    enum fi_cq_format format;
    enum fi_wait_obj wait, counter_wait;
    const char *service;
};

/* From version 1.20 on the provider writes a source after the fields that older headers declare. */
struct error {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

extern struct fi_info *info;
extern struct fid_fabric *fabric;
extern struct fid_domain *domain;
extern char outgoing[LONG], incoming[LONG + 1];

void add(const char *name, void (*test)(void));
void equal(long long actual, long long expected, const char *what, const char *file, int line);

struct fi_info *new_hints(void);
/* Replaces `domain`, which must have no objects. */
void reopen_domain(enum fi_threading threading, int mr_mode);
struct node *open_node(struct options options);
void close_node(struct node *node);
fi_addr_t insert(struct node *node, const char *name);
/* Two nodes, each of which has the other at index 0. */
void open_pair(struct node **a, struct node **b, struct options options);

/* Makes every node progress once, or for long enough that what was sent has arrived. */
void pump(void);
void settle(void);
struct fi_cq_tagged_entry next_from(struct node *node, fi_addr_t *source);
struct fi_cq_tagged_entry next(struct node *node);
struct fi_cq_err_entry next_error(struct node *node);
int is_quiet(struct node *node);

/* The calls with flags, of either kind. Sends go to index 0, and receives accept anyone. */
ssize_t send_with(struct node *node, uint64_t kind, size_t len, void *context, uint64_t flags);
ssize_t receive_with(struct node *node, uint64_t kind, size_t len, void *context, uint64_t flags);
/* Whether `incoming` begins with `len` bytes of `outgoing`, and no more. It is then cleared. */
int received(size_t len);

/* Waits until a child has ended well. */
void join(pid_t child);
/* Forks a peer, in which it returns zero. Each process gets a node with the other at index 0. */
pid_t fork_pair(struct node **node, struct options options);
