// Connects to the listener that its argument names, and sends each message of tag 1 back with
// tag 2, until an empty one comes.
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>

static spinwire_worker worker;
static spinwire_completion done = {.size = sizeof done};
static char data[1 << 20];

static void finish(spinwire_status status) {
    if (status == SPINWIRE_PENDING) status = spinwire_wait_for(worker, done.request, 60000000000, &done);
    if (status >= 0) return;
    fprintf(stderr, "echo: %s\n", spinwire_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    spinwire_endpoint peer;
    finish(spinwire_worker_create(NULL, &worker));
    finish(spinwire_connect_listener(worker, argv[argc - 1], NULL, &peer));
    for (;;) {
        finish(spinwire_recv_tagged(worker, peer, 1, SPINWIRE_EXACT, data, sizeof data, NULL, &done));
        if (done.len == 0) return 0;
        finish(spinwire_send_tagged(worker, peer, 2, data, done.len, NULL, &done));
    }
}
