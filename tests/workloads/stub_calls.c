// Calls two tiny functions through their PLT stubs: one of libc's, and an indirect one of its own.
#include <stdlib.h>
#include <time.h>

static long identity(long value) { return value; }
static long (*choose(void))(long) { return identity; }
long chosen(long value) __attribute__((ifunc("choose")));

int main(void) {
    long sum = 0;
    while (clock() < CLOCKS_PER_SEC / 2) {
        for (long step = 0; step < 100000; step++) sum += labs(step) - chosen(step);
    }
    return sum != 0;
}
