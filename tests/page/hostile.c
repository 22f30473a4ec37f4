// Keeps threads with hostile names busy for a moment. The test renames the function in the binary.
#include <pthread.h>
#include <sys/prctl.h>
#include <time.h>

static char *const NAMES[] = {"<img src=x>", "</script><b>", "a;b", "=1+1", "two\nlines", "\033[2J", "stray\377"};
enum { THREADS = sizeof NAMES / sizeof *NAMES };

__attribute__((noipa)) void *a_name_with_room_for_any_other_name_in_it(void *name) {
    prctl(PR_SET_NAME, name);
    struct timespec used = {0};
    while (used.tv_sec == 0 && used.tv_nsec < 50000000) {
        for (int step = 0; step < 100000; step++) __asm__ volatile(""); // </script><img src=x>
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, a_name_with_room_for_any_other_name_in_it, NAMES[i]) != 0) return 1;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return 0;
}
