// An app with a 60 Hz loop, whose stalls have their causes in other threads and processes. It stalls
// when told on standard input: "KIND MILLISECONDS". After each stall it prints its kind, the thread
// and the function at fault, and its length in milliseconds.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "frames.h"

typedef void (*Work)(double ms);

// A forked process has every function at the same address.
struct Job {
    Work work;
    double ms;
};

struct Line {
    int to, from;
};

static struct Line server, pipe_server, tcp_server, database, hog;

INLINE void ask(struct Line line, Work work, double ms) {
    struct Job job = {work, ms};
    require(write(line.to, &job, sizeof job) == sizeof job, "request");
}

INLINE void await(struct Line line) {
    char reply;
    require(read(line.from, &reply, 1) == 1, "reply");
}

APART static void serve(const char *name, struct Line line) {
    prctl(PR_SET_NAME, name);
    // As zygote's children do.
    size_t room = strlen(program_invocation_name);
    memset(program_invocation_name, 0, room);
    snprintf(program_invocation_name, room, "%s", name);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (struct Job job; read(line.from, &job, sizeof job) == sizeof job;) {
        job.work(job.ms);
        require(write(line.to, "", 1) == 1, "reply");
    }
    _exit(0);
}

static struct Line start_server(const char *name, struct Line ours, struct Line theirs) {
    if (fork() == 0) serve(name, theirs);
    return ours;
}

static struct Line start_on_socket(const char *name) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
    return start_server(name, (struct Line){ends[0], ends[0]}, (struct Line){ends[1], ends[1]});
}

static struct Line start_on_pipes(const char *name) {
    int there[2], back[2];
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    return start_server(name, (struct Line){there[1], back[0]}, (struct Line){back[1], there[0]});
}

static struct Line start_on_tcp(const char *name) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *place = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), ours = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, place, size) == 0 && listen(listener, 1) == 0, "listen");
    require(getsockname(listener, place, &size) == 0 && connect(ours, place, size) == 0, "connect");
    int theirs = accept(listener, NULL, NULL);
    close(listener);
    return start_server(name, (struct Line){ours, ours}, (struct Line){theirs, theirs});
}

static int shared_cpu;

INLINE void move_to_shared_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(shared_cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

// The functions at fault.
APART static void decode_bitmap(double ms) { compute_for(ms); }
APART static void rebuild_index(double ms) { compute_for(ms); }
APART static void render_thumbnail(double ms) { compute_for(ms); }
APART static void decode_all(double ms) { compute_for(ms); }
APART static void scan_table(double ms) { compute_for(ms); }
APART static void handle_batch(double ms) { compute_for(ms); }
APART static void retry_with_backoff(double ms) { usleep((useconds_t)(ms * 1000)); }
APART static void wait_for_quota(double ms) { usleep((useconds_t)(ms * 1000)); }

APART static void mine_coins(double ms) {
    move_to_shared_cpu();
    compute_for(ms);
}

APART static void tidy_up(double ms) {
    move_to_shared_cpu();
    setpriority(PRIO_PROCESS, (id_t)gettid(), 19);
    // The hog may take the CPU before `ask` returns.
    double until = now_ms() + ms;
    ask(hog, mine_coins, ms);
    compute_for(until - now_ms());
}

static int temporary_file(void) {
    // /tmp may be memory.
    int file = open("/var/tmp", O_TMPFILE | O_RDWR, 0600);
    require(file >= 0, "/var/tmp");
    return file;
}

APART static void flush_journal(double ms) {
    static const char entry[4096];
    int file = temporary_file();
    for (double until = now_ms() + ms; now_ms() < until;) {
        require(pwrite(file, entry, sizeof entry, 0) > 0 && fsync(file) == 0, "write");
    }
    close(file);
}

APART static void poll_then_flush(double ms) {
    poll(NULL, 0, (int)ms);
    flush_journal(2);
}

enum { ASSET_BYTES = 4 << 20 };
static int assets;

APART static void touch_assets(double ms) {
    for (double until = now_ms() + ms; now_ms() < until;) {
        posix_fadvise(assets, 0, 0, POSIX_FADV_DONTNEED);
        char *bytes = mmap(NULL, ASSET_BYTES, PROT_READ, MAP_SHARED, assets, 0);
        require(bytes != MAP_FAILED && madvise(bytes, ASSET_BYTES, MADV_RANDOM) == 0, "mmap");
        for (int at = 0; at < ASSET_BYTES && now_ms() < until; at += 4096) (void)((volatile char *)bytes)[at];
        munmap(bytes, ASSET_BYTES);
    }
}

// The ways to wait for them.
APART static void call_server(double ms) { ask(server, decode_all, ms), await(server); }
APART static void call_over_pipe(double ms) { ask(pipe_server, decode_all, ms), await(pipe_server); }
APART static void call_over_tcp(double ms) { ask(tcp_server, decode_all, ms), await(tcp_server); }
APART static void query_database(double ms) { ask(database, scan_table, ms), await(database); }
APART static void call_nested(double ms) { ask(server, query_database, ms), await(server); }

APART static void queue_behind_batch(double ms) {
    ask(server, handle_batch, ms);
    ask(server, decode_all, 1);
    await(server);
    await(server);
}

static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER, frame_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t is_rendered = PTHREAD_COND_INITIALIZER;
static sem_t is_locked, is_announced;
static struct Job indexers_job;

APART static void *hold_index_lock(void *unused) {
    prctl(PR_SET_NAME, "indexer");
    pthread_mutex_lock(&index_lock);
    sem_post(&is_locked);
    indexers_job.work(indexers_job.ms);
    pthread_mutex_unlock(&index_lock);
    return unused;
}

APART static void *produce(void *unused) {
    prctl(PR_SET_NAME, "indexer");
    render_thumbnail(indexers_job.ms);
    pthread_mutex_lock(&index_lock);
    pthread_cond_signal(&is_rendered);
    pthread_mutex_unlock(&index_lock);
    return unused;
}

INLINE void start_indexer(void *(*run)(void *), Work work, double ms) {
    pthread_t indexer;
    indexers_job = (struct Job){work, ms};
    require(pthread_create(&indexer, NULL, run, NULL) == 0, "pthread_create");
    pthread_detach(indexer);
}

APART static void look_up(Work work, double ms) {
    start_indexer(hold_index_lock, work, ms);
    sem_wait(&is_locked);
    pthread_mutex_lock(&index_lock);
    pthread_mutex_unlock(&index_lock);
}

APART static void await_thumbnail(double ms) {
    pthread_mutex_lock(&index_lock);
    start_indexer(produce, NULL, ms);
    pthread_cond_wait(&is_rendered, &index_lock);
    pthread_mutex_unlock(&index_lock);
}

APART static void *announce(void *unused) {
    prctl(PR_SET_NAME, "announcer");
    sem_post(&is_announced);
    return unused;
}

APART static void *produce_and_hand_on(void *unused) {
    prctl(PR_SET_NAME, "indexer");
    render_thumbnail(indexers_job.ms);
    start_indexer(announce, NULL, 0);
    return unused;
}

APART static void await_announcement(double ms) {
    start_indexer(produce_and_hand_on, NULL, ms);
    sem_wait(&is_announced);
}

APART static void invalidate_frame(double ms) {
    usleep((useconds_t)(ms * 1000));
    pthread_mutex_lock(&frame_lock);
}

static void lock_compute(double ms) { look_up(rebuild_index, ms); }
static void lock_call(double ms) { look_up(call_server, ms); }
static void lock_sleep(double ms) { look_up(wait_for_quota, ms); }
static void lock_io(double ms) { look_up(flush_journal, ms); }
static void lock_poll(double ms) { look_up(poll_then_flush, ms); }
static void lock_starved(double ms) { look_up(tidy_up, ms), await(hog); }
static void compute_then_lock(double ms) { decode_bitmap(0.4 * ms), look_up(rebuild_index, 0.6 * ms); }
static void deadlock(double ms) { pthread_mutex_lock(&frame_lock), look_up(invalidate_frame, ms); }
static void spin(double ms) { decode_bitmap(1000 * ms); }
static void nothing_wrong(double ms) { (void)ms; }

static const struct Stall {
    const char *kind, *thread, *function;
    Work cause;
} STALLS[] = {
    {"compute", "chained", "decode_bitmap", decode_bitmap},
    {"sleep", "chained", "retry_with_backoff", retry_with_backoff},
    {"fault", "chained", "touch_assets", touch_assets},
    {"lock_compute", "indexer", "rebuild_index", lock_compute},
    {"lock_call", "server", "decode_all", lock_call},
    {"lock_sleep", "indexer", "wait_for_quota", lock_sleep},
    {"lock_io", "indexer", "flush_journal", lock_io},
    {"lock_poll", "indexer", "poll_then_flush", lock_poll},
    {"lock_starved", "indexer", "tidy_up", lock_starved},
    {"compute_then_lock", "indexer", "rebuild_index", compute_then_lock},
    {"condition", "indexer", "render_thumbnail", await_thumbnail},
    {"handed_on", "indexer", "render_thumbnail", await_announcement},
    {"call", "server", "decode_all", call_server},
    {"pipe", "pipe_server", "decode_all", call_over_pipe},
    {"tcp", "tcp_server", "decode_all", call_over_tcp},
    {"nested", "database", "scan_table", call_nested},
    {"queued", "server", "handle_batch", queue_behind_batch},
    {"deadlock", "chained", "look_up", deadlock},
    {"spin", "chained", "decode_bitmap", spin},
    {"none", "none", "none", nothing_wrong},
};

APART static void draw_views(void) { compute_for(3); }

APART static void do_frame(const struct Stall *stall, double ms) {
    if (stall) stall->cause(ms);
    draw_views();
}

static const struct Stall *ordered_stall(double *ms) {
    char line[64], kind[32];
    if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) <= 0) return NULL;
    if (!fgets(line, sizeof line, stdin)) exit(0);
    for (size_t i = 0; i < sizeof STALLS / sizeof *STALLS && sscanf(line, "%31s %lf", kind, ms) == 2; i++) {
        if (strcmp(kind, STALLS[i].kind) == 0) return &STALLS[i];
    }
    fputs("chained: say a kind from STALLS, then milliseconds\n", stderr);
    return NULL;
}

int main(void) {
    static const char page[4096] = {1};
    shared_cpu = sched_getcpu();
    database = start_on_socket("database");
    server = start_on_socket("server");
    hog = start_on_socket("hog");
    pipe_server = start_on_pipes("pipe_server");
    tcp_server = start_on_tcp("tcp_server");
    sem_init(&is_locked, 0, 0);
    sem_init(&is_announced, 0, 0);
    assets = temporary_file();
    for (int at = 0; at < ASSET_BYTES; at += sizeof page) require(write(assets, page, sizeof page) > 0, "write");
    fsync(assets);
    for (;;) {
        double ms = 0, began = now_ms();
        const struct Stall *stall = ordered_stall(&ms);
        do_frame(stall, ms);
        if (stall) {
            printf("%s %s %s %.0f\n", stall->kind, stall->thread, stall->function, now_ms() - began);
            fflush(stdout);
        }
        wait_for_vsync();
    }
}
