// What the test workloads share.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Keeps a function's own frame and name.
#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static inline __attribute__((always_inline)) double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Spends this much time by a clock, nearly all of it in the calling function itself.
static inline __attribute__((always_inline)) void burn_by(clockid_t clock, double seconds) {
    for (double until = seconds_on(clock) + seconds; seconds_on(clock) < until;) {
        for (int step = 0; step < 100000; step++) __asm__ volatile("");
    }
}

// By CPU time, so that a loaded machine gives as many samples as an idle one.
static inline __attribute__((always_inline)) void burn(double seconds) {
    burn_by(CLOCK_THREAD_CPUTIME_ID, seconds);
}

static inline void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

// Prints a line, then waits for one from the test.
static inline void hand_over(long number) {
    printf("%ld\n", number);
    fflush(stdout);
    if (getchar() == EOF) exit(0);
}
