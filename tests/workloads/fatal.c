// A library to preload into the daemon. It dies as it opens, or renames a file to, a path that ends
// with $FATAL.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static void touch(const char *path) {
    const char *end = getenv("FATAL");
    size_t length = strlen(path);
    if (end && length >= strlen(end) && strcmp(path + length - strlen(end), end) == 0) raise(SIGKILL);
}

int open64(const char *path, int flags, int mode) {
    touch(path);
    return REAL(open64)(path, flags, mode);
}

int rename(const char *from, const char *to) {
    touch(to);
    return REAL(rename)(from, to);
}
