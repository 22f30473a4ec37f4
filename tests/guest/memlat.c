// Stands in for a memory-latency driver: memlat COUNTERS GOVERNOR...
//
// While any governor file says mem_latency, it holds COUNTERS counters on every online CPU with
// pinned events. It prints how many of its events have a counter whenever that changes.
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../workloads/common.h"

enum { CPUS = 2, MOST = 7 };

static int is_monitoring(const char *governor) {
    char name[16] = "";
    FILE *file = fopen(governor, "r");
    require(file != NULL, governor);
    int found = fscanf(file, "%15s", name) == 1 && strcmp(name, "mem_latency") == 0;
    fclose(file);
    return found;
}

// The clock of an event stops when its CPU goes offline. One with no counter reads as empty.
static int is_running(int event) {
    uint64_t first[2], second[2];
    return event > 0 && read(event, first, sizeof first) > 0 && read(event, second, sizeof second) > 0 &&
           first[1] != second[1];
}

static int pin(int cpu, int slot) {
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .config = slot == 0 ? PERF_COUNT_HW_CPU_CYCLES : PERF_COUNT_HW_INSTRUCTIONS,
        .read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
        .pinned = 1,
    };
    return (int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, 0);
}

int main(int argc, char **argv) {
    int counters = argc > 2 ? atoi(argv[1]) : 0, events[CPUS][MOST] = {0}, reported = -1;
    require(counters > 0 && counters <= MOST, "usage");
    for (;; usleep(20000)) {
        int wanted = 0, held = 0;
        for (int at = 2; at < argc; at++) wanted |= is_monitoring(argv[at]);
        for (int at = 0; at < CPUS * counters; at++) {
            int *event = &events[at / counters][at % counters];
            if (wanted && is_running(*event)) {
                held++;
                continue;
            }
            if (*event > 0) close(*event);
            *event = wanted ? pin(at / counters, at % counters) : 0;
        }
        if (held != reported) dprintf(STDOUT_FILENO, "%d\n", reported = held);
    }
}
