/* Nodes and services, early addresses, and many peers. */

#include <sys/resource.h>

#include "rig.h"

static struct node *a, *b;

TEST(client_reaches_a_server_by_node_and_service) {
    struct fi_info *hints = new_hints(), *found;
    char text[200];
    size_t len = sizeof text;
    fi_addr_t source;
    a = open_node((struct options){0});
    b = open_node((struct options){.service = "9228"});
    OK(fi_getinfo(fi_version(), "localhost", "9228", 0, hints, &found));
    OK(strcmp(fi_av_straddr(a->av, found->dest_addr, text, &len), "127.0.0.1:9228"));
    OK(insert(a, found->dest_addr));
    RETRY(fi_send(a->ep, a->name, NAME_BYTES, NULL, 0, NULL));
    OK(fi_recv(b->ep, text, sizeof text, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(next(b).len == NAME_BYTES && next(a).flags & FI_SEND);
    OK(insert(b, text));
    OK(send_with(b, FI_TAGGED, 8, NULL, 0));
    OK(receive_with(a, FI_TAGGED, 8, NULL, 0));
    CHECK(next_from(a, &source).len == 8 && source == 0);
    fi_freeinfo(found);
    EQUAL(fi_getinfo(fi_version(), "localhost", "9228", FI_NUMERICHOST, hints, &found), -FI_ENODATA);
    EQUAL(fi_getinfo(fi_version(), "localhost", "99999", 0, hints, &found), -FI_ENODATA);
    fi_freeinfo(hints);
}

TEST(endpoints_that_name_each_others_services_share_a_connection) {
    struct node *both[] = {open_node((struct options){.service = "9300"}), open_node((struct options){.service = "9301"})};
    for (int i = 0; i < 2; i++) EQUAL(fi_av_insertsym(both[i]->av, "127.0.0.1", 1, "9300", 2, NULL, 0, NULL), 2);
    for (int i = 0; i < 2; i++) RETRY(fi_trecv(both[i]->ep, incoming, 8, NULL, !i, 0, 0, NULL));
    for (int i = 0; i < 2; i++) RETRY(fi_tinject(both[i]->ep, outgoing, 1 + i, !i, 0));
    for (int i = 0; i < 2; i++) EQUAL(next(both[i]).len, 2 - i);
}

TEST(address_is_good_before_the_endpoint_is_bound) {
    struct fid_ep *ep;
    char early[NAME_BYTES], late[NAME_BYTES];
    size_t len = NAME_BYTES;
    a = open_node((struct options){0});
    OK(fi_endpoint(domain, info, &ep, NULL));
    OK(fi_getname(&ep->fid, early, &len));
    OK(insert(a, early));
    OK(fi_ep_bind(ep, &a->av->fid, 0));
    OK(fi_ep_bind(ep, &a->cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(ep));
    OK(fi_getname(&ep->fid, late, &len));
    OK(memcmp(early, late, len));
    OK(fi_recv(ep, incoming, 8, NULL, FI_ADDR_UNSPEC, NULL));
    RETRY(fi_inject(a->ep, outgoing, 8, 0));
    CHECK(next(a).len == 8 && received(8));
    OK(fi_close(&ep->fid));
}

TEST(vector_takes_more_peers_than_it_expected) {
    enum { PEERS = 300 };
    struct fid_ep *peers[PEERS];
    struct fi_cq_tagged_entry entry;
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    files.rlim_cur = files.rlim_max;
    OK(setrlimit(RLIMIT_NOFILE, &files));
    OK(setenv("SPINWIRE_RING_BYTES", "8k", 1) || setenv("SPINWIRE_CREDIT_BYTES", "8k", 1) || setenv("SPINWIRE_CREDIT_MESSAGES", "8", 1));
    open_pair(&a, &b, (struct options){0});
    OK(setenv("SPINWIRE_PEERS", "2", 1));
    for (int i = 0; i < PEERS; i++) {
        size_t len = NAME_BYTES;
        OK(fi_endpoint(domain, info, &peers[i], NULL));
        OK(fi_ep_bind(peers[i], &b->av->fid, 0));
        OK(fi_ep_bind(peers[i], &b->cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(peers[i]));
        OK(fi_getname(&peers[i]->fid, incoming, &len));
        OK(fi_recv(peers[i], NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        OK(fi_send(a->ep, NULL, 0, NULL, insert(a, incoming), NULL));
        while (fi_cq_read(b->cq, &entry, 1) != 1) pump();
    }
    close_node(a);
    for (int i = 0; i < PEERS; i++) OK(fi_close(&peers[i]->fid));
}
