// Work whose counts are known.
//
//   known_counts faults N   touches N new pages
//   known_counts threads    hands over; then "light" touches 1000 pages, and "heavy" 3000
//   known_counts late       hands over, starts "late", and hands over again; "late" touches 2000 pages
//   known_counts loop N     arm64 only: runs 2 N instructions
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

static pthread_barrier_t gate;

APART static void touch_pages(size_t pages) {
    size_t page = (size_t)getpagesize();
    volatile char *memory = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < pages; at++) memory[at * page] = 1;
}

static void *touch_after_gate(void *pages) {
    pthread_barrier_wait(&gate);
    touch_pages((size_t)pages);
    return NULL;
}

static pthread_t start(const char *name, size_t pages) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, touch_after_gate, (void *)pages) == 0, "pthread_create");
    pthread_setname_np(thread, name);
    return thread;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    size_t number = argc > 2 ? strtoul(argv[2], NULL, 10) : 1;
    if (strcmp(mode, "faults") == 0) {
        touch_pages(number);
    } else if (strcmp(mode, "threads") == 0) {
        pthread_barrier_init(&gate, NULL, 3);
        pthread_t light = start("light", 1000), heavy = start("heavy", 3000);
        hand_over(0);
        pthread_barrier_wait(&gate);
        pthread_join(light, NULL);
        pthread_join(heavy, NULL);
    } else if (strcmp(mode, "late") == 0) {
        pthread_barrier_init(&gate, NULL, 2);
        hand_over(0);
        pthread_t late = start("late", 2000);
        hand_over(1);
        pthread_barrier_wait(&gate);
        pthread_join(late, NULL);
#ifdef __aarch64__
    } else if (strcmp(mode, "loop") == 0) {
        __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(number) : : "cc");
#endif
    } else {
        return 2;
    }
    return 0;
}
