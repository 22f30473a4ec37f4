// A library to preload into the daemon. Each change to a lender's node or to the journal of a
// loan is a step. The file named by $MISHAP holds "kill N", "kill-after N" or "fail N", for step N.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum mishap { NONE, KILL_AFTER, FAIL };

static enum mishap step(const char *path) {
    static int steps;
    const char *name = strrchr(path, '/');
    const char *watched[] = {"/governor", "/enable_counters", "/loan", "/loan.new"};
    int is_step = 0;
    for (size_t at = 0; name && at < 4; at++) is_step |= strcmp(name, watched[at]) == 0;
    FILE *orders = is_step ? fopen(getenv("MISHAP"), "r") : NULL;
    if (!orders) return NONE;
    char what[16];
    int when;
    int is_due = fscanf(orders, "%15s %d", what, &when) == 2 && ++steps == when;
    fclose(orders);
    if (!is_due) return NONE;
    if (strcmp(what, "kill") == 0) raise(SIGKILL);
    return strcmp(what, "fail") == 0 ? FAIL : KILL_AFTER;
}

#define AROUND(path, function, ...)                                                \
    enum mishap mishap = step(path);                                               \
    if (mishap == FAIL) {                                                          \
        errno = EIO;                                                               \
        return -1;                                                                 \
    }                                                                              \
    long result = ((__typeof__(&function))dlsym(RTLD_NEXT, #function))(__VA_ARGS__); \
    if (mishap == KILL_AFTER) raise(SIGKILL);                                      \
    return result

ssize_t write(int fd, const void *bytes, size_t length) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0) path[0] = 0;
    AROUND(path, write, fd, bytes, length);
}

int rename(const char *from, const char *to) { AROUND(to, rename, from, to); }

int unlink(const char *path) { AROUND(path, unlink, path); }
