// Forks as Android's zygote does: many children of one parent with many mappings.
//
//   zygote CHILDREN MAPPINGS
//
// Prints a line once every child is running. All of them exit when standard input closes.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail(const char *what) {
    perror(what);
    exit(1);
}

// Always the file's first page, so that the kernel cannot merge neighbours.
static void map_code(int file) {
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) fail("mmap");
}

static void wait_until_closed(int descriptor) {
    char byte;
    while (read(descriptor, &byte, 1) > 0) {}
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: zygote CHILDREN MAPPINGS\n", stderr);
        return 2;
    }
    int children = atoi(argv[1]), mappings = atoi(argv[2]);
    int file = open("/proc/self/exe", O_RDONLY), starting[2];
    if (file < 0) fail("/proc/self/exe");
    if (pipe(starting) != 0) fail("pipe");

    for (int i = 0; i < mappings; i++) map_code(file);
    for (int i = 0; i < children; i++) {
        pid_t child = fork();
        if (child < 0) fail("fork");
        if (child == 0) {
            // An app loads code of its own, so no two tables are quite the same.
            map_code(file);
            close(starting[1]);
            wait_until_closed(STDIN_FILENO);
            _exit(0);
        }
    }
    close(starting[1]);
    wait_until_closed(starting[0]);
    puts("running");
    fflush(stdout);
    while (wait(NULL) > 0) {}
    return 0;
}
