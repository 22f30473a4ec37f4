// Runs random functions of what app.sh built in the current folder, half of them in the odex.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LIBRARIES = 300, LIBRARY_FUNCTIONS = 500, ODEX_FUNCTIONS = 180000, FUNCTION_BYTES = 560 };

static char *code_of(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return dlsym(library, "code");
}

static void run_one(char *code, int functions) {
    ((void (*)(long))(code + (long)FUNCTION_BYTES * (rand() % functions)))(100000);
}

int main(void) {
    char *odex = code_of("./base.odex"), *libraries[LIBRARIES], path[32];
    for (int number = 0; number < LIBRARIES; number++) {
        snprintf(path, sizeof path, "./lib%d.so", number);
        libraries[number] = code_of(path);
    }
    // Ends it if the benchmark is killed.
    alarm(900);
    for (;;) {
        run_one(odex, ODEX_FUNCTIONS);
        run_one(libraries[rand() % LIBRARIES], LIBRARY_FUNCTIONS);
    }
}
