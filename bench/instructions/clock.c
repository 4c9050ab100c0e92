// Preloaded in place of the system's clock. Time passes only by being read, so housekeeping and
// timers fall on the same passes in each run, however slow or loaded the machine is.
#include <stdint.h>
#include <time.h>

enum { STEP_NS = 1000, COARSE_NS = 1 << 22, SECOND_NS = 1000000000 };

static uint64_t now_ns = SECOND_NS;

int clock_gettime(clockid_t clock, struct timespec *time) {
    uint64_t reading_ns = clock == CLOCK_MONOTONIC_COARSE ? now_ns & -(uint64_t)COARSE_NS : (now_ns += STEP_NS);
    *time = (struct timespec){reading_ns / SECOND_NS, reading_ns % SECOND_NS};
    return 0;
}
