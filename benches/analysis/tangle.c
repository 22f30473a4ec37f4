// Two busy threads in 4,096 functions that call each other, 10 to 30 deep, as a large app's do:
// a few paths are hot, and there are far more than a recording has samples.
//
//   tangle SECONDS
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { FUNCTIONS = 4096, LEAST_DEPTH = 10, MORE_DEPTH = 21, STEPS = 20000 };

typedef uint64_t Function(uint64_t state, int depth);
static Function *const functions[FUNCTIONS];

static inline __attribute__((always_inline)) uint64_t next(uint64_t state) {
    return state * 6364136223846793005u + 1442695040888963407u;
}

// Mostly calls its usual callee, and now and then one of three others.
static inline __attribute__((always_inline)) uint64_t go(unsigned self, uint64_t state, int depth) {
    if (depth == 0) {
        for (int step = 0; step < STEPS; step++) state = next(state ^ (state >> 29));
        return state;
    }
    state = next(state);
    unsigned choice = state >> 61 == 0 ? 1 + (state >> 32) % 3 : 0;
    return 1 + functions[(self * 37 + choice * 1021 + 1) % FUNCTIONS](state, depth - 1);
}

#define EACH_1(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7)
#define EACH_2(DO, n) \
    EACH_1(DO, n##0) EACH_1(DO, n##1) EACH_1(DO, n##2) EACH_1(DO, n##3) \
    EACH_1(DO, n##4) EACH_1(DO, n##5) EACH_1(DO, n##6) EACH_1(DO, n##7)
#define EACH_3(DO, n) \
    EACH_2(DO, n##0) EACH_2(DO, n##1) EACH_2(DO, n##2) EACH_2(DO, n##3) \
    EACH_2(DO, n##4) EACH_2(DO, n##5) EACH_2(DO, n##6) EACH_2(DO, n##7)
#define EACH(DO) \
    EACH_3(DO, 00) EACH_3(DO, 01) EACH_3(DO, 02) EACH_3(DO, 03) \
    EACH_3(DO, 04) EACH_3(DO, 05) EACH_3(DO, 06) EACH_3(DO, 07)
#define DEFINE(n) static uint64_t work_##n(uint64_t state, int depth) { return go(n, state, depth); }
#define LIST(n) work_##n,

EACH(DEFINE)
static Function *const functions[FUNCTIONS] = {EACH(LIST)};

static void *work(void *seed) {
    for (uint64_t state = (uintptr_t)seed;;) {
        state = functions[0](state, LEAST_DEPTH + (int)((state >> 32) % MORE_DEPTH));
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pthread_t thread;
    for (uintptr_t seed = 1; seed <= 2; seed++) {
        if (pthread_create(&thread, NULL, work, (void *)seed) != 0) return 1;
    }
    usleep((useconds_t)(atof(argv[1]) * 1e6));
    return 0;
}
