// Spends its time entering and leaving functions whose frames are alike, so that a wrong step would
// skip a caller and look right.
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#include "../workloads/common.h"

static void (*volatile innermost)(void);

static void nothing(void) {}

APART static void inner(void) { innermost(); }

APART static void middle(void) {
    volatile char locals[24] = {0};
    inner();
    (void)locals[0];
}

APART static void outer(int calls) {
    while (calls--) middle();
}

APART static void handler(int number) {
    innermost = nothing;
    outer(number == SIGILL ? 3000000 : 0);
    exit(0);
}

APART static void *in_thread(void *unused) {
    outer(3000000);
    return unused;
}

__attribute__((noipa)) static void fault(void) { __builtin_trap(); }

int main(void) {
    pthread_t thread;
    prctl(PR_SET_NAME, "edges");
    innermost = nothing;
    require(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0, "a thread");
    signal(SIGILL, handler);
    innermost = fault;
    outer(1);
    return 1;
}
