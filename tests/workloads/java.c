// Runs "Java" on the stand-in for ART.
//   java jit                     runs three methods in turn, at one address
//   java [HOW FILE OFFSET]...    interprets each offset, each called from the last
// HOW is `mapped`, `copied`, or `second`: copied, and only a container's second file is published.
#include "libart.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

APART static void in_first(void) { burn(0.15); }
APART static void in_second(void) { burn(0.15); }
APART static void in_third(void) { burn(0.15); }

APART static void reuse_one_address(void) {
    compile("app.Main.first", 24, 0)(in_first);
    hand_over(1);
    compile("app.Main.second", 72, 1)(in_second);
    hand_over(2);
    compiled third = compile("app.Main.third", 40, 0);
    make_jit_list_cyclic();
    third(in_third);
    hand_over(3);
}

static const char *dex_pcs[16], **next_dex_pc = dex_pcs;

APART static void invoke(void) {
    if (*next_dex_pc) {
        ExecuteNterpImpl(*next_dex_pc++, invoke);
    } else {
        in_first();
        hand_over(1);
    }
}

static const char *load(const char *how, const char *path) {
    int file = open(path, O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    require(bytes != MAP_FAILED && close(file) == 0, path);
    if (strcmp(how, "mapped") != 0) {
        char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(copy != MAP_FAILED, "mmap");
        bytes = memcpy(copy, bytes, size);
    }
    uint32_t first_file_size = 0;
    if (strcmp(how, "second") == 0) memcpy(&first_file_size, bytes + 0x20, sizeof first_file_size);
    publish_dex(bytes + first_file_size, size - first_file_size);
    return bytes;
}

#ifdef PRELOADED
APART static void *run_for_ever(void *unused) {
    for (compiled method = compile("app.Main.first", 24, 0);;) method(in_first);
    return unused;
}

// Turns another program into a Java process.
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run_for_ever, NULL) == 0, "pthread_create");
}
#endif

int main(int count, char **arguments) {
    for (int at = 1; at + 2 < count && at < 3 * 15; at += 3) {
        dex_pcs[at / 3] = load(arguments[at], arguments[at + 1]) + atol(arguments[at + 2]);
    }
    hand_over(0);
    if (count == 2) {
        reuse_one_address();
    } else {
        invoke();
    }
    return 0;
}
