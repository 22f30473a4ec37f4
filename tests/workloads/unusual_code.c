// Spends its time in code that is hard to unwind or to name, always under main, outer and middle.
// Usage: unusual_code realigned|plain|moved|memfd|shared|jitdump SECONDS
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define ALL_RIGHTS (PROT_READ | PROT_WRITE | PROT_EXEC)
enum { PAGE = 4096 };

extern const char __executable_start[];

typedef void (*work)(long steps);
static volatile long sink;

KEPT static void touch(volatile char *first, volatile char *second) { *first = *second = 1; }

// The array of variable size makes the compiler keep its frame's address in a second register.
KEPT void realigned_leaf(long size) {
    _Alignas(128) volatile char wide[32];
    volatile char sized[size];
    touch(wide, sized);
    sink = size;
}

KEPT void realigned(long steps) {
    for (long step = 0; step < steps; step += 8) realigned_leaf(16);
    sink = steps;
}

// It refers to nothing, so a copy runs anywhere, and it has a page to itself.
__attribute__((noipa, aligned(PAGE), section("movable"), optimize("O0"))) void count_down(long steps) {
    for (volatile long left = steps; left > 0; left--) {}
}
__asm__(".pushsection movable, \"ax\"\n.subsection 1\n.balign 4096\n.popsection");

KEPT void middle(work leaf) {
    leaf(200000);
    sink++;
}

KEPT void outer(work leaf, double seconds) {
    while (clock() < seconds * CLOCKS_PER_SEC) middle(leaf);
    sink++;
}

static void *checked(void *mapped) {
    if (mapped == MAP_FAILED) exit(3);
    return mapped;
}

static void move_in_place(void) {
    static char copy[PAGE];
    void *code = (void *)count_down;
    memcpy(copy, code, PAGE);
    checked(mmap(code, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    memcpy(code, copy, PAGE);
    if (mprotect(code, PAGE, PROT_READ | PROT_EXEC)) exit(3);
}

// With a file, the code is written through one mapping and run through another.
static work generate(int flags, int file) {
    if (file >= 0 && ftruncate(file, PAGE)) exit(3);
    char *written = checked(mmap(0, PAGE, file < 0 ? ALL_RIGHTS : PROT_WRITE, flags, file, 0));
    memcpy(written, (void *)count_down, PAGE);
    char *code = file < 0 ? written : checked(mmap(0, PAGE, PROT_READ | PROT_EXEC, flags, file, 0));
    __builtin___clear_cache(code, code + PAGE);
    return (work)code;
}

static work listed(work code) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) exit(3);
    fprintf(map, "%lx %x Script::count down\n", (unsigned long)code, PAGE);
    fclose(map);
    printf("%s\n", path);
    return code;
}

static void put(int file, const void *bytes, size_t size) {
    if (write(file, bytes, size) != (ssize_t)size) exit(3);
}

// In the format of perf's jitdump-specification.txt: a header, and one record that loads code.
static work dumped(work code) {
    enum { CODE_BYTES = 128, HEADER_BYTES = 40, LOAD_BYTES = 56 };
    static const char name[] = "dumped_script";
    char path[64];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    int file = open(path, O_CREAT | O_RDWR, 0644);
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    uint64_t now = clock.tv_sec * 1000000000ull + clock.tv_nsec, pid = getpid();
    uint64_t machine = *(const uint16_t *)((const char *)__executable_start + 18);
    const uint64_t header[] = {0x4a695444 | 1ull << 32, HEADER_BYTES | machine << 32, pid << 32, now, 0};
    put(file, header, sizeof header);
    checked(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0));
    uint64_t size = LOAD_BYTES + sizeof name + CODE_BYTES, at = (uintptr_t)code;
    const uint64_t load[] = {size << 32, now, pid | pid << 32, at, at, CODE_BYTES, 1};
    put(file, load, sizeof load);
    put(file, name, sizeof name);
    put(file, (const void *)code, CODE_BYTES);
    close(file);
    return code;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    const char *kind = arguments[1];
    work leaf = count_down;
    if (!strcmp(kind, "realigned")) leaf = realigned;
    if (!strcmp(kind, "moved")) move_in_place();
    if (!strcmp(kind, "memfd")) leaf = listed(generate(MAP_SHARED, memfd_create("twice", 0)));
    if (!strcmp(kind, "shared")) leaf = listed(generate(MAP_SHARED | MAP_ANONYMOUS, -1));
    if (!strcmp(kind, "jitdump")) leaf = dumped(generate(MAP_PRIVATE | MAP_ANONYMOUS, -1));
    puts("ready");
    fflush(stdout);
    outer(leaf, atof(arguments[2]));
    return 0;
}
