/* What an MPI costs. Rank 0 prints the figure.
 *
 *   measure latency BYTES COUNT   nanoseconds for half a round trip between two ranks
 *   measure stream BYTES COUNT    nanoseconds a message, in acknowledged windows
 *   measure footprint             the largest rank's proportional set size after an all-to-all */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks, bytes, window;
static char *buffers;

static long latency(long count) {
    for (long i = 0; i < 2 * count; i++)
        if (i % 2 == rank) MPI_Send(buffers, bytes, MPI_BYTE, !rank, 0, WORLD);
        else MPI_Recv(buffers + bytes, bytes, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    return 2 * count;
}

static long stream(long count) {
    MPI_Request requests[window];
    for (long done = 0; done < count / window; done++) {
        for (int i = 0; i < window; i++)
            if (rank == 0) MPI_Isend(buffers + (size_t)i * bytes, bytes, MPI_BYTE, 1, 0, WORLD, &requests[i]);
            else MPI_Irecv(buffers + (size_t)i * bytes, bytes, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    }
    return count / window * window;
}

static void footprint(void) {
    enum { BYTES = 1024 };
    char *out = calloc(ranks, BYTES), *in = calloc(ranks, BYTES), line[200];
    long own = 0, largest;
    for (int i = 0; i < 3; i++) MPI_Alltoall(out, BYTES, MPI_BYTE, in, BYTES, MPI_BYTE, WORLD);
    MPI_Barrier(WORLD);
    FILE *sums = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, sums)) sscanf(line, "Pss: %ld", &own);
    MPI_Allreduce(&own, &largest, 1, MPI_LONG, MPI_MAX, WORLD);
    if (rank == 0) printf("%ld KiB\n", largest);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (argc == 4) {
        long (*loop)(long) = strcmp(argv[1], "stream") ? latency : stream, count = atol(argv[3]);
        bytes = atoi(argv[2]);
        window = bytes > 65536 ? 4 : 64;
        buffers = memset(malloc((size_t)window * bytes + 1), 1, (size_t)window * bytes);
        loop(count / 10);
        double start = MPI_Wtime();
        count = loop(count);
        if (rank == 0) printf("%.1f\n", (MPI_Wtime() - start) * 1e9 / count);
    } else {
        footprint();
    }
    MPI_Finalize();
}
