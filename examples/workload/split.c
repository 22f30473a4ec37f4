// A workload with a known answer: 60%, 25% and 15% of its CPU time go to three functions.
//
//   split SECONDS [THREADS]   keeps THREADS threads busy (by default the main thread alone)
//   split SECONDS brief       does the work in threads that live about a millisecond
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define APART __attribute__((noipa))
enum { MAX_THREADS = 1024 };

static double deadline;
// The steps that take 10 microseconds, so that a round takes about a millisecond.
static uint64_t steps_per_percent = 1000;
static volatile uint64_t sink;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Each step waits for the last, so it costs the same wherever the loop lands in memory.
static inline __attribute__((always_inline)) uint64_t spin(uint64_t state, uint64_t steps) {
    while (steps--) state = (state ^ (state >> 29)) * 0xbf58476d1ce4e5b9u;
    return state;
}

APART static uint64_t burn_60(uint64_t state, uint64_t steps) { return spin(state, 60 * steps); }
APART static uint64_t burn_25(uint64_t state, uint64_t steps) { return spin(state, 25 * steps); }
APART static uint64_t burn_15(uint64_t state, uint64_t steps) { return spin(state, 15 * steps); }

APART static void *one_round(void *seed) {
    uint64_t state = spin((uintptr_t)seed | 1, 4);
    // Rounds of one length could keep step with the sampling timer.
    uint64_t steps = steps_per_percent * (75 + (state >> 40) % 51) / 100 + 1;
    sink = burn_15(burn_25(burn_60(state, steps), steps), steps);
    return NULL;
}

APART static void *work(void *unused) {
    for (uintptr_t round = 2; seconds_on(CLOCK_MONOTONIC) < deadline; round += 2) {
        one_round((void *)round);
    }
    return unused;
}

static pthread_t start(void *(*run)(void *), uintptr_t argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, (void *)argument) != 0) {
        fputs("split: cannot start a thread\n", stderr);
        exit(1);
    }
    return thread;
}

static void calibrate(void) {
    const uint64_t steps = 200000;
    double began = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    sink = spin(sink | 1, steps);
    double took = seconds_on(CLOCK_THREAD_CPUTIME_ID) - began;
    if (took > 0) steps_per_percent = (uint64_t)(1e-5 * (double)steps / took);
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 0;
    int brief = argc > 2 && strcmp(argv[2], "brief") == 0;
    int threads = argc > 2 && !brief ? atoi(argv[2]) : 1;
    if (seconds <= 0 || threads < 1 || threads > MAX_THREADS) {
        fputs("usage: split SECONDS [THREADS | brief]\n", stderr);
        return 2;
    }
    calibrate();
    deadline = seconds_on(CLOCK_MONOTONIC) + seconds;

    if (brief) {
        for (uintptr_t round = 2; seconds_on(CLOCK_MONOTONIC) < deadline; round += 2) {
            pthread_join(start(one_round, round), NULL);
        }
        return 0;
    }
    static pthread_t others[MAX_THREADS];
    for (int i = 1; i < threads; i++) others[i] = start(work, 0);
    work(NULL);
    for (int i = 1; i < threads; i++) pthread_join(others[i], NULL);
    return 0;
}
