#include "rig.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { DEADLINE_SECONDS = 60 };

struct fi_info *info;
struct fid_fabric *fabric;
struct fid_domain *domain;
_Alignas(16) char outgoing[LONG], incoming[LONG + 1];

static struct node nodes[8];
static struct {
    const char *name;
    void (*run)(void);
} tests[128];
static size_t test_count;

void add(const char *name, void (*test)(void)) {
    CHECK(test_count < COUNT(tests));
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

void equal(long long actual, long long expected, const char *what, const char *file, int line) {
    if (actual == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
    _exit(1);
}

struct fi_info *new_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("spinwire");
    return hints;
}

void reopen_domain(enum fi_threading threading, int mr_mode) {
    struct fi_info *hints = new_hints(), *chosen;
    hints->domain_attr->threading = threading;
    hints->domain_attr->mr_mode = mr_mode;
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &chosen));
    EQUAL(chosen->domain_attr->threading, threading);
    if (domain) OK(fi_close(&domain->fid));
    OK(fi_domain(fabric, chosen, &domain, NULL));
    fi_freeinfo(hints);
    fi_freeinfo(chosen);
}

struct node *open_node(struct options options) {
    struct node *node = nodes;
    while (node->ep) CHECK(++node < nodes + COUNT(nodes));
    struct fi_info *hints = new_hints(), *chosen;
    hints->caps = options.caps;
    hints->tx_attr->op_flags = options.op_flags;
    hints->rx_attr->op_flags = options.op_flags & FI_COMPLETION;
    hints->tx_attr->msg_order = options.order;
    OK(fi_getinfo(fi_version(), NULL, options.service, FI_SOURCE, hints, &chosen));
    struct fi_cq_attr queue = {.size = 2, .wait_obj = options.wait};
    queue.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED;
    OK(fi_cq_open(domain, &queue, &node->cq, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &node->av, NULL));
    OK(fi_endpoint(domain, chosen, &node->ep, NULL));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
    node->counter = NULL;
    if (options.counted) {
        OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = options.counter_wait}, &node->counter, NULL));
        OK(fi_ep_bind(node->ep, &node->counter->fid, options.counted));
    }
    OK(fi_enable(node->ep));
    size_t len = sizeof node->name;
    OK(fi_getname(&node->ep->fid, node->name, &len));
    EQUAL(len, NAME_BYTES);
    fi_freeinfo(hints);
    fi_freeinfo(chosen);
    return node;
}

void close_node(struct node *node) {
    OK(fi_close(&node->ep->fid));
    OK(fi_close(&node->av->fid));
    OK(fi_close(&node->cq->fid));
    if (node->counter) OK(fi_close(&node->counter->fid));
    node->ep = NULL;
}

fi_addr_t insert(struct node *node, const char *name) {
    fi_addr_t index;
    EQUAL(fi_av_insert(node->av, name, 1, &index, 0, NULL), 1);
    return index;
}

void open_pair(struct node **a, struct node **b, struct options options) {
    *a = open_node(options);
    *b = open_node(options);
    OK(insert(*a, (*b)->name));
    OK(insert(*b, (*a)->name));
}

void join(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
}

pid_t fork_pair(struct node **node, struct options options) {
    int sockets[2];
    char name[NAME_BYTES];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    pid_t child = fork();
    CHECK(child >= 0);
    alarm(DEADLINE_SECONDS);
    *node = open_node(options);
    EQUAL(write(sockets[!child], (*node)->name, NAME_BYTES), NAME_BYTES);
    EQUAL(read(sockets[!child], name, NAME_BYTES), NAME_BYTES);
    OK(insert(*node, name));
    return child;
}

void pump(void) {
    for (size_t i = 0; i < COUNT(nodes); i++)
        if (nodes[i].ep) fi_cq_read(nodes[i].cq, NULL, 0);
    usleep(20);
}

void settle(void) {
    for (int i = 0; i < 300; i++) pump();
}

struct fi_cq_tagged_entry next_from(struct node *node, fi_addr_t *source) {
    struct fi_cq_tagged_entry entry = {0};
    ssize_t count;
    while ((count = fi_cq_readfrom(node->cq, &entry, 1, source)) == -FI_EAGAIN) pump();
    if (count == -FI_EAVAIL) OK(next_error(node).err);
    EQUAL(count, 1);
    return entry;
}

struct fi_cq_tagged_entry next(struct node *node) {
    fi_addr_t source;
    return next_from(node, &source);
}

struct fi_cq_err_entry next_error(struct node *node) {
    struct error error = {0};
    while (fi_cq_read(node->cq, NULL, 0) != -FI_EAVAIL) pump();
    EQUAL(fi_cq_readerr(node->cq, &error.entry, 0), 1);
    return error.entry;
}

int is_quiet(struct node *node) {
    struct fi_cq_tagged_entry entry;
    settle();
    return fi_cq_read(node->cq, &entry, 1) == -FI_EAGAIN;
}

ssize_t send_with(struct node *node, uint64_t kind, size_t len, void *context, uint64_t flags) {
    struct iovec part = {outgoing, len};
    struct fi_msg plain = {&part, NULL, 1, 0, context, 77};
    struct fi_msg_tagged tagged = {&part, NULL, 1, 0, 0, 0, context, 77};
    return kind == FI_MSG ? fi_sendmsg(node->ep, &plain, flags) : fi_tsendmsg(node->ep, &tagged, flags);
}

ssize_t receive_with(struct node *node, uint64_t kind, size_t len, void *context, uint64_t flags) {
    struct iovec part = {incoming, len};
    struct fi_msg plain = {&part, NULL, 1, FI_ADDR_UNSPEC, context, 0};
    struct fi_msg_tagged tagged = {&part, NULL, 1, FI_ADDR_UNSPEC, 0, 0, context, 0};
    return kind == FI_MSG ? fi_recvmsg(node->ep, &plain, flags) : fi_trecvmsg(node->ep, &tagged, flags);
}

int received(size_t len) {
    int right = !memcmp(incoming, outgoing, len) && !incoming[len];
    memset(incoming, 0, sizeof incoming);
    return right;
}

static void run(void (*test)(void)) {
    alarm(DEADLINE_SECONDS);
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    reopen_domain(getenv("THREAD_SAFE") ? FI_THREAD_SAFE : FI_THREAD_DOMAIN, 0);
    test();
    for (size_t i = 0; i < COUNT(nodes); i++)
        if (nodes[i].ep) close_node(&nodes[i]);
    OK(fi_close(&domain->fid));
    OK(fi_close(&fabric->fid));
    _exit(0);
}

/* Runs the tests whose names contain the argument, or all. $THREAD_SAFE chooses that threading model. */
int main(int argc, char **argv) {
    int passed = 0, failed = 0, status;
    for (size_t at = 0; at < LONG; at++) outgoing[at] = (char)(at % 251 + 1);
    struct fi_info *hints = new_hints();
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    for (size_t i = 0; i < test_count; i++) {
        if (argc > 1 && !strstr(tests[i].name, argv[1])) continue;
        pid_t child = fork();
        if (child == 0) run(tests[i].run);
        EQUAL(waitpid(child, &status, 0), child);
        if (status) fprintf(stderr, "FAILED with wait status %d: %s\n", status, tests[i].name);
        ++*(status ? &failed : &passed);
    }
    printf("%d tests passed, %d failed\n", passed, failed);
    return failed || !passed;
}
