// Processes that do what confuses profilers. The first argument names the case.
#define _GNU_SOURCE
#include "common.h"
#include <dlfcn.h>
#include <errno.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

APART static void *in_thread(void *name) {
    prctl(PR_SET_NAME, name);
    burn(0.15);
    return NULL;
}
APART static void in_child(void) { burn(0.15); }
APART static void after_exec(void) { burn(0.15); }
APART static void in_stranger(void) { burn(0.15); }
APART static void in_handler(int number) { burn(0.15 + 0 * number); }
APART static void interrupted(void) { raise(SIGUSR1); }

APART static void reads_the_clock(void) {
    for (double until = seconds_on(CLOCK_THREAD_CPUTIME_ID) + 0.15;
         seconds_on(CLOCK_THREAD_CPUTIME_ID) < until;) {
        for (int call = 0; call < 10000; call++) seconds_on(CLOCK_MONOTONIC);
    }
}

APART static int descend(int depth) {
    volatile char frame[1024];
    frame[0] = 0;
    if (depth == 0) burn(0.15);
    return (depth ? descend(depth - 1) : 0) + frame[0];
}

static pthread_t start_thread(void *(*run)(void *), const char *name) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, (void *)name) == 0, "pthread_create");
    return thread;
}

static void *waits_then_works(void *name) {
    hand_over(0);
    return in_thread(name);
}

static void *renames_then_works(void *name) {
    prctl(PR_SET_NAME, name);
    return waits_then_works(name);
}

static void *sleeps(void *unused) {
    pause();
    return unused;
}

static inline __attribute__((always_inline)) void run_plugin(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, path);
    ((void (*)(double))dlsym(library, "run"))(0.01);
    dlclose(library);
}
APART static void calls_a(const char *path) { run_plugin(path); }
APART static void calls_b(const char *path) { run_plugin(path); }

static void family(const char *program) {
    hand_over(0);
    pthread_join(start_thread(in_thread, "late;\n\033[2J"), NULL);
    if (fork() == 0) {
        in_child();
        execl(program, program, "after-exec", NULL);
    }
    wait(NULL);
}

static void frees_a_pid(void) {
    hand_over(0);
    if (fork() == 0) {
        in_child();
        _exit(0);
    }
    hand_over(wait(NULL));
}

static void takes_pid(pid_t pid) {
    struct clone_args arguments = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
    long child = syscall(SYS_clone3, &arguments, sizeof arguments);
    require(child >= 0, "clone3");
    if (child == 0) in_stranger();
    wait(NULL);
}

static volatile sig_atomic_t disturbances;
static void count_signal(int number) { disturbances += number != 0; }

static void counts_disturbances(void) {
    struct sigaction action = {.sa_handler = count_signal};
    for (int number = 1; number < NSIG; number++) sigaction(number, &action, NULL);
    hand_over(0);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    for (int ready = 0; ready <= 0; burn(0.002)) {
        ready = poll(&input, 1, 1);
        disturbances += ready < 0 && errno == EINTR;
    }
    printf("%d\n", (int)disturbances);
}

static void holds_plugin(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, path);
    hand_over(0);
    ((void (*)(double))dlsym(library, "run"))(0.2);
    hand_over(0);
    dlclose(library);
}

int main(int argc, char **argv) {
#define IS(name, operands) (argc == 2 + (operands) && strcmp(argv[1], name) == 0)
    if (IS("family", 0)) {
        family(argv[0]);
    } else if (IS("after-exec", 0)) {
        after_exec();
    } else if (IS("plugins", 2)) {
        for (int turn = 0; turn < 15; turn++) calls_a(argv[2]), calls_b(argv[3]);
    } else if (IS("holds-plugin", 1)) {
        holds_plugin(argv[2]);
    } else if (IS("odd-frames", 0)) {
        signal(SIGUSR1, in_handler);
        interrupted();
        reads_the_clock();
    } else if (IS("deep", 1)) {
        descend(atoi(argv[2]));
    } else if (IS("main-exits", 0)) {
        start_thread(waits_then_works, "survivor");
        pthread_exit(NULL);
    } else if (IS("renames", 0)) {
        hand_over(0);
        pthread_join(start_thread(renames_then_works, "RenderThread"), NULL);
        hand_over(0);
    } else if (IS("crowd", 1)) {
        for (int count = atoi(argv[2]); count > 0; count--) start_thread(sleeps, "");
        pthread_join(start_thread(waits_then_works, "worker"), NULL);
    } else if (IS("frees-a-pid", 0)) {
        frees_a_pid();
    } else if (IS("takes-pid", 1)) {
        takes_pid(atoi(argv[2]));
    } else if (IS("counts-disturbances", 0)) {
        counts_disturbances();
    } else {
        fputs("lifecycle: unknown case\n", stderr);
        return 2;
    }
    return 0;
}
