// A worker sends itself a tagged message.
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>

static spinwire_status check(spinwire_status status) {
    if (status >= 0) return status;
    fprintf(stderr, "hello: %s\n", spinwire_last_error());
    exit(1);
}

int main(void) {
    spinwire_worker worker;
    spinwire_endpoint peer, anyone = {0};
    char address[SPINWIRE_TEXT_CAPACITY], text[16];
    check(spinwire_worker_create(NULL, &worker));
    check(spinwire_worker_address(worker, address, sizeof address));
    check(spinwire_connect(worker, address, NULL, &peer));
    check(spinwire_send_tagged(worker, peer, 7, "hello", 5, NULL, NULL));

    spinwire_completion done = {.size = sizeof done};
    spinwire_status status =
        spinwire_recv_tagged(worker, anyone, 7, SPINWIRE_EXACT, text, sizeof text, NULL, &done);
    if (check(status) == SPINWIRE_PENDING)
        check(spinwire_wait_for(worker, done.request, SPINWIRE_FOREVER, &done));
    printf("%.*s\n", (int)done.len, text);
    check(spinwire_worker_destroy(worker));
}
