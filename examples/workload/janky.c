// An app with a 60 Hz loop, which stalls in five ways when told on standard input: "KIND MILLISECONDS".
// After each stall it prints its kind, the function at fault, and its length in milliseconds. Told
// "paused", it prints for how many milliseconds its computing stood still.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "frames.h"

APART static void measure_views(void) { compute_for(1); }
APART static void draw_views(void) { compute_for(2); }
APART static void decode_bitmap(double ms) { compute_for(ms); }
APART static void retry_with_backoff(double ms) { usleep((useconds_t)(ms * 1000)); }

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t cache_is_locked;

APART static void *refill_cache(void *ms) {
    pthread_mutex_lock(&cache_lock);
    sem_post(&cache_is_locked);
    usleep((useconds_t)(uintptr_t)ms * 1000);
    pthread_mutex_unlock(&cache_lock);
    return NULL;
}

APART static void read_from_cache(double ms) {
    pthread_t filler;
    sem_init(&cache_is_locked, 0, 0);
    require(pthread_create(&filler, NULL, refill_cache, (void *)(uintptr_t)ms) == 0, "pthread_create");
    sem_wait(&cache_is_locked);
    pthread_mutex_lock(&cache_lock);
    pthread_mutex_unlock(&cache_lock);
    pthread_detach(filler);
}

APART static void save_preferences(double ms) {
    static char preferences[64 << 10];
    // /tmp may be memory.
    int file = open("/var/tmp", O_TMPFILE | O_WRONLY, 0600);
    require(file >= 0, "/var/tmp");
    for (double until = now_ms() + ms; now_ms() < until;) {
        require(pwrite(file, preferences, sizeof preferences, 0) > 0 && fsync(file) == 0, "write");
    }
    close(file);
}

// Lets a real-time process take the one CPU that this thread may use. It takes root.
APART static void share_a_cpu(double ms) {
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pid_t hog = fork();
    if (hog == 0) {
        prctl(PR_SET_NAME, "hog");
        compute_for(ms);
        _exit(0);
    }
    require(sched_setscheduler(hog, SCHED_FIFO, &(struct sched_param){1}) == 0, "SCHED_FIFO");
    while (waitpid(hog, NULL, WNOHANG) == 0) sched_yield();
    sched_setaffinity(0, sizeof all, &all);
}

APART static void nothing_wrong(double ms) { (void)ms; }

static const struct Stall {
    const char *kind, *function;
    void (*cause)(double ms);
} STALLS[] = {
    {"compute", "decode_bitmap", decode_bitmap}, {"sleep", "retry_with_backoff", retry_with_backoff},
    {"lock", "read_from_cache", read_from_cache}, {"io", "save_preferences", save_preferences},
    {"starve", "hog", share_a_cpu},              {"none", "none", nothing_wrong},
};
enum { ALL_STALLS = sizeof STALLS / sizeof *STALLS };

APART static void do_frame(const struct Stall *stall, double ms) {
    measure_views();
    if (stall) stall->cause(ms);
    draw_views();
}

static const struct Stall *ordered_stall(double *ms) {
    char line[64], kind[16];
    if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) <= 0) return NULL;
    if (!fgets(line, sizeof line, stdin)) exit(0);
    if (strcmp(line, "paused\n") == 0) {
        printf("paused %.0f\n", paused_ms);
        fflush(stdout);
        return NULL;
    }
    for (int i = 0; i < ALL_STALLS && sscanf(line, "%15s %lf", kind, ms) == 2; i++) {
        if (strcmp(kind, STALLS[i].kind) == 0) return &STALLS[i];
    }
    fputs("janky: say compute, sleep, lock, io, starve or none, then milliseconds\n", stderr);
    return NULL;
}

int main(void) {
    for (;;) {
        double ms = 0, began = now_ms();
        const struct Stall *stall = ordered_stall(&ms);
        do_frame(stall, ms);
        if (stall) {
            printf("%s %s %.0f\n", stall->kind, stall->function, now_ms() - began);
            fflush(stdout);
        }
        wait_for_vsync();
    }
}
