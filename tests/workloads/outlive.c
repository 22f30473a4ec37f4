// The main thread sleeps for a second in `outlive`, while other threads exit one after another.
#include <pthread.h>
#include <unistd.h>

static void *exit_after(void *micros) {
    usleep((useconds_t)(size_t)micros);
    return NULL;
}

__attribute__((noinline)) static int outlive(void) { return usleep(1000000) != 0; }

int main(void) {
    for (size_t micros = 100000; micros <= 800000; micros += 100000) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, exit_after, (void *)micros) != 0) return 1;
        pthread_detach(thread);
    }
    return outlive();
}
