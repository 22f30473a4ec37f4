// Processes that strain a profiler's rings, limits and stack walks. The first argument names the case.
#define _GNU_SOURCE
#include "common.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

// Built twice, with other names at the same addresses.
#ifndef OWN
#define OWN in_program_a
#endif

APART static void OWN(void) { burn(0.15); }
APART static void in_coroutine(void) { burn(0.15); }
APART static void on_other_stack(int number) { burn(0.15 + 0 * number); }
APART static void under_many_frames(void) { burn(0.15); }
APART static void under_large_frame(void) { burn(0.15); }

APART static void recurse(int depth) { depth ? recurse(depth - 1) : under_many_frames(); }

APART static void large_frame(void) {
    volatile char frame[128 << 10];
    frame[0] = 0;
    under_large_frame();
    frame[1] = frame[0];
}

APART static void coroutine(void) { in_coroutine(); }

APART static void odd_stacks(void) {
    static char stacks[2][256 << 10];
    static ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = stacks[0], .ss_size = sizeof stacks[0]};
    callee.uc_link = &caller;
    makecontext(&callee, coroutine, 0);
    swapcontext(&caller, &callee);

    sigaltstack(&(stack_t){.ss_sp = stacks[1], .ss_size = sizeof stacks[1]}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_other_stack, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    recurse(2000);
    large_frame();
}

static pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, argument) == 0, "pthread_create");
    return thread;
}

static void *naps(void *unused) {
    usleep(500);
    return unused;
}

static void *sleeps(void *unused) {
    pause();
    return unused;
}

__attribute__((noreturn)) static void churn(void) {
    hand_over(0);
    for (pthread_t threads[16];;) {
        for (int at = 0; at < 16; at++) threads[at] = start_thread(naps, NULL);
        for (int at = 0; at < 16; at++) pthread_join(threads[at], NULL);
    }
}

static void *plugin_of(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, path);
    return dlsym(library, "run");
}

// Runs the plugin each time that it is told to, and then gives its process's CPU time in milliseconds.
static void *serves(void *run) {
    for (;;) {
        hand_over((long)(1000 * seconds_on(CLOCK_PROCESS_CPUTIME_ID)));
        ((void (*)(double))run)(0.3);
    }
    return NULL;
}

// Its last mapping and its last thread come after any ring is full, and no other follows them.
static void flood(const char *path) {
    hand_over((long)(1000 * seconds_on(CLOCK_PROCESS_CPUTIME_ID)));
    burn(0.3);
    for (int count = 0; count < 10000; count++) {
        munmap(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
    }
    for (int count = 0; count < 50; count++) start_thread(sleeps, NULL);
    pthread_join(start_thread(serves, plugin_of(path)), NULL);
}

int main(int argc, char **argv) {
    require(argc > 1, "a case");
    if (strcmp(argv[1], "odd-stacks") == 0) {
        odd_stacks();
    } else if (strcmp(argv[1], "churns") == 0) {
        churn();
    } else if (strcmp(argv[1], "floods") == 0) {
        flood(argv[2]);
    } else if (strcmp(argv[1], "loses-main") == 0) {
        void *run = plugin_of(argv[2]);
        hand_over(0);
        start_thread(serves, run);
        pthread_exit(NULL);
    } else if (strcmp(argv[1], "becomes") == 0) {
        // The parent goes on at the addresses that its child has given to another program.
        OWN();
        if (argc > 2 && fork() == 0) execl(argv[2], argv[2], "becomes", NULL);
        OWN();
        wait(NULL);
    } else {
        return 2;
    }
    return 0;
}
