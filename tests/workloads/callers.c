// Known numbers of calls.
//
//   callers THREADS   each thread calls fib(15), and `leaf` 300 times from `left` and 700 from `right`
//   callers forever   calls `leaf` with no pause
#include <pthread.h>
#include <string.h>

#include "common.h"

APART static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
APART static void leaf(void) { __asm__ volatile(""); }

APART static void left(void) {
    for (int call = 0; call < 300; call++) leaf();
}

APART static void right(void) {
    for (int call = 0; call < 700; call++) leaf();
}

APART static void *work(void *unused) {
    require(fib(15) == 610, "fib");
    left();
    right();
    burn(0.02);
    return unused;
}

int main(int argc, char **argv) {
    require(argc == 2, "usage");
    if (strcmp(argv[1], "forever") == 0) {
        hand_over((long)leaf);
        for (;;) leaf();
    }
    pthread_t second;
    int has_second = atoi(argv[1]) == 2;
    require(!has_second || pthread_create(&second, NULL, work, NULL) == 0, "a thread");
    work(NULL);
    return has_second ? pthread_join(second, NULL) : 0;
}
