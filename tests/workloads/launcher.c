// Stands in for zygote. For each line "NAME UID SECONDS" it forks a child, which works before it has
// either, and then for that long. It prints the child's pid.
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common.h"

APART static void before_its_name(void) { burn(0.1); }
APART static void after_its_name(double seconds) { burn(seconds); }

// As Android does it: the thread gets the name's end, and then the arguments get it all.
static void take_name(const char *name, char *arguments) {
    size_t length = strlen(name), room = strlen(arguments);
    prctl(PR_SET_NAME, length > 15 ? name + length - 15 : name);
    require(length <= room, "a short path");
    memset(arguments, 0, room);
    memcpy(arguments, name, length);
}

int main(int argc, char **argv) {
    char name[64];
    unsigned uid;
    double seconds;
    signal(SIGCHLD, SIG_IGN);
    while (argc == 1 && scanf("%63s %u %lf", name, &uid, &seconds) == 3) {
        pid_t child = fork();
        if (child == 0) {
            before_its_name();
            require(setuid(uid) == 0, "setuid");
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            take_name(name, argv[0]);
            after_its_name(seconds);
            _exit(0);
        }
        printf("%d\n", child);
        fflush(stdout);
    }
    return 0;
}
