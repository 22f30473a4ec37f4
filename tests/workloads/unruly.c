// An app with a 60 Hz loop that does what is hardest on a watch, when told on standard input:
// "KIND NUMBER". It answers each with the kind and a number. Its argument is a folder on a disk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "../../examples/workload/frames.h"

enum { PAGE = 4096, COLD_BYTES = 64 << 20 };

// These answer with their length in milliseconds.
APART static long decode_bitmap(long ms) {
    compute_for((double)ms);
    return ms;
}

APART static long retry_with_backoff(long ms) {
    usleep((useconds_t)(ms * 1000));
    return ms;
}

APART static long dig_deep(long ms) {
    volatile char frame[48 << 10];
    // The kernel's copy ends at the first page that was never touched.
    for (size_t at = 0; at < sizeof frame; at += 512) frame[at] = 0;
    compute_for((double)ms);
    return ms + frame[0];
}

static volatile char *cold;

static long chill_pages(long unused) {
    static char block[1 << 20] = {1};
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    for (int done = 0; done < COLD_BYTES; done += sizeof block) require(write(file, block, sizeof block) > 0, "write");
    require(fsync(file) == 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise");
    cold = mmap(NULL, COLD_BYTES, PROT_READ, MAP_SHARED, file, 0);
    require(cold != MAP_FAILED && madvise((void *)cold, COLD_BYTES, MADV_RANDOM) == 0, "mmap");
    close(file);
    return unused;
}

APART static long read_cold_pages(long ms) {
    double began = now_ms();
    for (int at = 0; at < COLD_BYTES && now_ms() < began + (double)ms; at += PAGE) (void)cold[at];
    return (long)(now_ms() - began);
}

static int to_partner[2], to_main[2];

static void *answer_pings(void *unused) {
    prctl(PR_SET_NAME, "RenderThread");
    for (char byte; read(to_partner[0], &byte, 1) == 1;) require(write(to_main[1], &byte, 1) == 1, "write");
    return unused;
}

INLINE void ping(void) {
    char byte = 0;
    require(write(to_partner[1], &byte, 1) == 1 && read(to_main[0], &byte, 1) == 1, "ping");
}

// Answers with the number of round trips.
APART static long play_ping_pong(long ms) {
    long trips = 0;
    for (double until = now_ms() + (double)ms; now_ms() < until; trips++) ping();
    return trips;
}

// Answers with the microseconds that they took.
APART static long make_trips(long trips) {
    double began = now_ms();
    while (trips-- > 0) ping();
    return (long)(1000 * (now_ms() - began));
}

static long map_long_names(long count) {
    char name[256];
    memset(name, 'd', sizeof name);
    name[250] = 0;
    int folder = AT_FDCWD;
    for (int depth = 0; depth < 12; depth++) {
        mkdirat(folder, name, 0700);
        folder = openat(folder, name, O_PATH);
    }
    for (long number = 0; number < count; number++) {
        snprintf(name, sizeof name, "%ld.dex", number);
        int file = openat(folder, name, O_CREAT | O_RDWR, 0600);
        require(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0) != MAP_FAILED, "mmap");
        close(file);
        unlinkat(folder, name, 0);
        // So that a follower can keep up, and must keep them all.
        if (number % 16 == 0) usleep(1000);
    }
    return count;
}

// Each is a copy of plugin.so.
static long run_libraries(long count) {
    for (long number = 0; number < count; number++) {
        char name[64];
        snprintf(name, sizeof name, "./copy%ld.so", number);
        int original = open("plugin.so", O_RDONLY), copy = open(name, O_CREAT | O_WRONLY, 0700);
        require(sendfile(copy, original, NULL, 1 << 30) > 0, "copy");
        close(original);
        close(copy);
        void *library = dlopen(name, RTLD_NOW);
        require(library != NULL, "dlopen");
        ((void (*)(double))dlsym(library, "run"))(0.012);
        dlclose(library);
    }
    return count;
}

static void *stand_by(void *unused) {
    pause();
    return unused;
}

static long start_threads(long count) {
    pthread_t thread;
    for (long number = 0; number < count; number++) require(pthread_create(&thread, NULL, stand_by, NULL) == 0, "thread");
    return count;
}

static long rename_often(long count) {
    for (long number = 0; number < count; number++) {
        prctl(PR_SET_NAME, number % 2 ? "unruly" : "restless");
        usleep(5000);
    }
    return count;
}

static long do_nothing(long number) { return number; }

static const struct {
    const char *kind;
    long (*run)(long);
} ORDERS[] = {
    {"compute", decode_bitmap},  {"sleep", retry_with_backoff}, {"chill", chill_pages},
    {"faults", read_cold_pages}, {"pingpong", play_ping_pong},  {"dex", map_long_names},
    {"libraries", run_libraries}, {"threads", start_threads},   {"rename", rename_often},
    {"deep", dig_deep},          {"trips", make_trips},       {"none", do_nothing},
};

static void obey(void) {
    char line[64], kind[16];
    long number;
    if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) <= 0) return;
    if (!fgets(line, sizeof line, stdin)) exit(0);
    require(sscanf(line, "%15s %ld", kind, &number) == 2, "an order");
    for (size_t i = 0; i < sizeof ORDERS / sizeof *ORDERS; i++) {
        if (strcmp(kind, ORDERS[i].kind) == 0) printf("%s %ld\n", kind, ORDERS[i].run(number));
    }
    fflush(stdout);
}

int main(int count, char **arguments) {
    require(count == 2 && chdir(arguments[1]) == 0, "give a folder");
    // On one CPU a switch is quickest, so what a watch adds to it weighs most.
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t partner;
    require(pipe(to_partner) == 0 && pipe(to_main) == 0, "pipe");
    require(pthread_create(&partner, NULL, answer_pings, NULL) == 0, "thread");
    for (;;) {
        compute_for(1);
        obey();
        wait_for_vsync();
    }
}
