// Code in unusual places, and at unusual depths.
//   unusual archive FILE OFFSET...    runs the libraries at these offsets of a zip file
//   unusual reload LIBRARY            loads a library twice, and hands over in between
//   unusual perf-map                  runs x86_64 code that only its perf map names
//   unusual deep                      recurses to 200 KB, from two roots in turn
#include "common.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 16384ul

APART static void called_back(void) { burn(0.15); }

// As Android's loader does with 16 KB pages: one mapping for each segment, straight from the file.
APART static void run_from_archive(int file, long start) {
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segments[16];
    } head;
    require(pread(file, &head, sizeof head, start) == sizeof head, "pread");
    char *base = mmap(NULL, 1 << 24, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (const Elf64_Phdr *it = head.segments; it < head.segments + head.header.e_phnum; it++) {
        if (it->p_type != PT_LOAD) continue;
        int protection = PROT_READ | (it->p_flags & PF_X ? PROT_EXEC : 0);
        uint64_t into = it->p_vaddr % PAGE;
        require(mmap(base + it->p_vaddr - into, it->p_filesz + into, protection,
                     MAP_PRIVATE | MAP_FIXED, file, start + it->p_offset - into) != MAP_FAILED,
                "mmap");
    }
    ((void (*)(void (*)(void)))(base + head.header.e_entry))(called_back);
}

APART static void run_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, path);
    ((void (*)(double))dlsym(library, "run"))(0.15);
    dlclose(library);
}

APART static void before(const char *path) { run_library(path); }
APART static void after(const char *path) { run_library(path); }

APART static void run_listed_code(void) {
    // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
    const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *cache = mmap(NULL, PAGE, everything, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((void (*)(void (*)(void)))memcpy(cache, code, sizeof code))(called_back);
    // As a JVM does, it writes the list only as it exits.
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *list = fopen(path, "w");
    require(list != NULL, path);
    fprintf(list, "%p %zx void app.Listed.method()\n", cache, sizeof code);
    fclose(list);
}

APART static void leaf_a(void) { burn(0.003); }
APART static void leaf_b(void) { burn(0.003); }

typedef void (*action)(void);

APART static void descend(int levels, action leaf) {
    volatile action frame[128];
    frame[0] = leaf;
    if (levels % 8 == 0) leaf();
    if (levels > 0) descend(levels - 1, frame[0]);
}

APART static void root_a(void) { descend(200, leaf_a); }
APART static void root_b(void) { descend(200, leaf_b); }

int main(int count, char **arguments) {
    require(count > 1, "a mode");
    if (strcmp(arguments[1], "archive") == 0) {
        int file = open(arguments[2], O_RDONLY);
        for (int at = 3; at < count; at++) run_from_archive(file, atol(arguments[at]));
    } else if (strcmp(arguments[1], "reload") == 0) {
        hand_over(0);
        before(arguments[2]);
        hand_over(1);
        after(arguments[2]);
    } else if (strcmp(arguments[1], "perf-map") == 0) {
        run_listed_code();
    } else {
        for (int round = 0; round < 3; round++) root_a(), root_b();
    }
    return 0;
}
