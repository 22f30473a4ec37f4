// Maps and unmaps a page of data 200,000 times, in bursts as an app's start does, and prints the
// CPU time of one pair in nanoseconds.
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BURSTS = 200, PAIRS = 1000 };

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(void) {
    double spent = 0;
    for (int burst = 0; burst < BURSTS; burst++) {
        double began = nanoseconds();
        for (int pair = 0; pair < PAIRS; pair++) {
            void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (page == MAP_FAILED || munmap(page, 4096) != 0) return 1;
        }
        spent += nanoseconds() - began;
        usleep(20000);
    }
    printf("%.0f\n", spent / (BURSTS * PAIRS));
    return 0;
}
