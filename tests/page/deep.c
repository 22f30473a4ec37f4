// An app in miniature, under Java's names: a deep stack, at whose end its own code calls the platform's.
// Told anything on standard input, it stalls there, and answers as examples/workload/janky.c does.
#include <poll.h>

#include "../../examples/workload/frames.h"

#define METHOD(function, name)                     \
    APART void function(double ms) __asm__(name); \
    APART void function(double ms)

METHOD(sort, "java.util.DualPivotQuicksort.sort") { compute_for(ms); }
METHOD(measure, "android.view.View.measure") { compute_for(ms); }
METHOD(rank, "com.example.newsreader.feature.feed.ranking.Ranker.rank") { sort(ms); }
METHOD(bind, "com.example.newsreader.feature.feed.widgets.CardAdapter.bind") { compute_for(ms); }

METHOD(traverse, "android.view.ViewGroup.dispatchDraw") {
    static int depth;
    if (++depth < 80) {
        traverse(ms);
    } else {
        rank(0.3 * ms);
        bind(0.1 * ms);
        measure(0.6 * ms);
    }
    depth--;
}

int main(void) {
    for (;; wait_for_vsync()) {
        struct pollfd input = {.events = POLLIN};
        char line[64];
        compute_for(2);
        if (poll(&input, 1, 0) == 0) continue;
        if (!fgets(line, sizeof line, stdin)) return 0;
        traverse(400);
        require(puts("deep sort 400") >= 0 && fflush(stdout) == 0, "puts");
    }
}
