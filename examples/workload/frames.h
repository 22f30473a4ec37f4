// What the example apps with a 60 Hz loop share.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define INLINE static inline __attribute__((always_inline))
static const double FRAME_MS = 1000.0 / 60;

INLINE double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// A turn of the loop takes microseconds, so one that takes this long was held up.
static const double PAUSE_MS = 2;
static double paused_ms;

INLINE void compute_for(double ms) {
    for (double now = now_ms(), until = now + ms; now < until;) {
        for (int step = 0; step < 20000; step++) __asm__ volatile("");
        double before = now;
        now = now_ms();
        if (now - before > PAUSE_MS) paused_ms += now - before;
    }
}

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

APART static void wait_for_vsync(void) {
    double now = now_ms();
    usleep((useconds_t)(1000 * (FRAME_MS * (double)(int64_t)(now / FRAME_MS + 1) - now)));
}
