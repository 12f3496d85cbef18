/* Prints, as a JSON object, what each unit of a large job costs.
 *
 *   scale pairs N       two processes with N connections, and one more that is active
 *   scale regions N     N regions of a page, each of which a peer writes to
 *   scale processes N   N processes, each connected to every other
 *   scale gibibytes N   so much memory, registered whole and then in parts
 *   scale writers N     N threads that write to another process, each on its own queue pair
 *   scale senders N     N threads that send, each between two queue pairs of its own */
#include "mesh.h"

#include <sched.h>
#include <string.h>
#include <sys/resource.h>

#include "median.h"

enum { SAMPLES = 2000, PAGE = 4096, PART = 256 << 20, MOST_THREADS = 64, WINDOW = 16 };
enum { STREAM_MICROSECONDS = 300000, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

/* This process's share of the memory that it has mapped, shared or not. */
static double kibibytes(void) {
    long share;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    require(file && fscanf(file, "%*[^\n] Rss: %*d kB Pss: %ld", &share) == 1, "/proc/self/smaps_rollup");
    fclose(file);
    return share;
}

static void pin_to(int nth) {
    cpu_set_t allowed, one;
    require(sched_getaffinity(getppid(), sizeof allowed, &allowed) == 0, "sched_getaffinity");
    int cpu = -1;
    for (int left = nth % CPU_COUNT(&allowed); left >= 0;) left -= CPU_ISSET(++cpu, &allowed) != 0;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
}

static struct ibv_mr *register_memory(void *memory, size_t length) {
    struct ibv_mr *region = ibv_reg_mr(domain, memory, length, ACCESS);
    require(region != NULL, "ibv_reg_mr");
    return region;
}

static void deregister(struct ibv_mr *region) { require(!(errno = ibv_dereg_mr(region)), "ibv_dereg_mr"); }

/* The median time one way, in a ping-pong. */
static double latency(struct ibv_qp *pair) {
    static double samples[SAMPLES];
    pin_to(rank);
    meet();
    if (rank == 1) spin_for(common_queue, 1);
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = microseconds();
        for (int trip = 0; trip < BATCH; trip++) {
            send_message(pair);
            post_receive(pair);
            spin_for(common_queue, rank == 1 && sample == SAMPLES - 1 && trip == BATCH - 1 ? 1 : 2);
        }
        samples[sample] = (microseconds() - start) / BATCH / 2;
    }
    return median_of(samples, SAMPLES);
}

static void pairs(int count) {
    split(2);
    open_device(count + 1);
    struct ibv_qp *active = connect_all(1)[0]->qp;
    double before = kibibytes(), start = meet();
    struct rdma_cm_id **ids = connect_all(count);
    double setup = microseconds() - start, memory = kibibytes() - before;

    double median = latency(active);

    start = meet();
    destroy_all(ids, count);
    double teardown = meet() - start;
    if (rank == 0)
        printf("{\"setup\": %g, \"memory\": %g, \"teardown\": %g, \"median\": %g}\n",
               setup / count, memory / count, teardown / count, median);
}

struct costs {
    double setup, memory, use, teardown;
};

/* Process 0 registers `count` regions of `length` bytes, and process 1 writes to the end of each. */
static struct costs use_regions(struct ibv_qp *pair, char *memory, size_t length, int count, uint32_t *keys) {
    struct ibv_mr **regions = calloc(count, sizeof *regions);
    require(regions != NULL, "calloc");
    char *first_end = memory + length - MESSAGE;
    struct costs costs = {.memory = -kibibytes()};
    double start = meet();
    for (int i = 0; rank == 0 && i < count; i++)
        keys[i] = (regions[i] = register_memory(memory + i * length, length))->rkey;
    costs.setup = meet() - start;
    /* Pages that registration has moved count again only once they are touched. */
    for (size_t at = 0; rank == 0 && at < count * length; at += PAGE) (void)*(volatile char *)(memory + at);
    costs.memory += kibibytes();

    start = meet();
    for (int i = 0; rank == 1 && i < count; i++) {
        post(pair, IBV_WR_RDMA_WRITE, keys[i], first_end + i * length, keys[i]);
        if (i % WINDOW == WINDOW - 1 || i == count - 1) sleep_for(i % WINDOW + 1);
    }
    /* On iWARP a write completes when it has left, and only a later message shows that it has landed. */
    if (rank == 1) send_message(pair);
    sleep_for(1);
    costs.use = meet() - start;

    start = microseconds();
    for (int i = 0; rank == 0 && i < count; i++) deregister(regions[i]);
    costs.teardown = meet() - start;
    for (int i = 0; rank == 0 && i < count; i++)
        require(*(uint64_t *)(first_end + i * length) == keys[i], "a region lacks its write");
    free(regions);
    return costs;
}

/* Splits into two connected processes, of which the first has touched `length` bytes at `memory`. */
static struct ibv_qp *start_with(char *memory, size_t length) {
    split(2);
    open_device(1);
    if (rank == 0) memset(memory, 1, length);
    meet();
    return connect_all(1)[0]->qp;
}

static void regions(int count) {
    char *memory = map((size_t)count * PAGE, MAP_PRIVATE);
    uint32_t *keys = map(count * sizeof *keys, MAP_SHARED);
    struct costs all = use_regions(start_with(memory, (size_t)count * PAGE), memory, PAGE, count, keys);
    if (rank == 0)
        printf("{\"setup\": %g, \"memory\": %g, \"use\": %g, \"teardown\": %g}\n", all.setup / count,
               all.memory / count, all.use / count, all.teardown / count);
}

static void gibibytes(int count) {
    size_t length = (size_t)count << 30;
    char *memory = map(length, MAP_PRIVATE);
    uint32_t *keys = map(length / PART * sizeof *keys, MAP_SHARED);
    struct ibv_qp *pair = start_with(memory, length);
    struct costs parts = use_regions(pair, memory, PART, length / PART, keys);
    struct costs whole = use_regions(pair, memory, length, 1, keys);
    if (rank == 0)
        printf("{\"parts\": %g, \"whole\": %g, \"overhead\": %g}\n", (parts.setup + parts.teardown) / 1e3 / count,
               (whole.setup + whole.teardown) / 1e3 / count, parts.memory / count);
}

static void all_to_all(int count) {
    _Atomic long *memory = map(sizeof *memory, MAP_SHARED);
    split(count);
    open_device(count);
    double before = kibibytes(), start = meet(), connections = count * (count - 1) / 2;
    struct rdma_cm_id **ids = connect_all(1);
    double setup = microseconds() - start;
    *memory += (long)(kibibytes() - before);

    start = meet();
    for (int round = 0; round < WINDOW; round++) {
        for (int i = 0; i < count - 1; i++) send_message(ids[i]->qp);
        sleep_for(2 * (count - 1));
    }
    double use = (meet() - start) / WINDOW / 2;
    start = microseconds();
    destroy_all(ids, count - 1);
    double teardown = meet() - start;
    if (rank == 0)
        printf("{\"setup\": %g, \"memory\": %g, \"use\": %g, \"teardown\": %g}\n", setup / connections,
               *memory / connections, use / connections, teardown / connections);
}

static struct worker {
    pthread_t thread;
    struct ibv_cq *queue;
    struct ibv_qp *pair, *receiver; /* a writer has no receiver */
    void *address;
    uint32_t key;
    double rate;
} workers[MOST_THREADS];

static void *stream(void *argument) {
    struct worker *worker = argument;
    pin_to(worker - workers);
    double start = microseconds(), elapsed, messages = 0;
    for (; (elapsed = microseconds() - start) < STREAM_MICROSECONDS; messages += WINDOW) {
        for (int i = 0; i < WINDOW; i++)
            post(worker->pair, worker->receiver ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, i, worker->address, worker->key);
        spin_for(worker->queue, worker->receiver ? 2 * WINDOW : WINDOW);
        for (int i = 0; worker->receiver && i < WINDOW; i++) post_receive(worker->receiver);
    }
    worker->rate = messages / elapsed;
    return NULL;
}

static void run_workers(int count) {
    double rate = 0;
    for (int i = 0; i < count; i++)
        require(!(errno = pthread_create(&workers[i].thread, NULL, stream, &workers[i])), "pthread_create");
    for (int i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
        rate += workers[i].rate;
    }
    printf("{\"rate\": %g}\n", rate);
}

static void writers(int count) {
    require(count <= MOST_THREADS, "too many threads");
    char *memory = map(count * PAGE, MAP_PRIVATE);
    uint32_t *key = map(sizeof *key, MAP_SHARED);
    split(2);
    open_device(1);
    if (rank == 0) *key = register_memory(memory, count * PAGE)->rkey;
    for (int i = 0; i < count; i++) {
        meet();
        struct ibv_cq *queue = create_queue(1, NULL);
        struct ibv_qp *pair = connect_ends(1, rank, 1, queue)[0]->qp;
        workers[i] = (struct worker){.queue = queue, .pair = pair, .address = memory + i * PAGE, .key = *key};
    }
    if (rank == 1) run_workers(count);
    meet();
}

static void senders(int count) {
    require(count <= MOST_THREADS, "too many threads");
    split(1);
    open_device(1);
    for (int i = 0; i < count; i++) {
        struct ibv_cq *queue = create_queue(2, NULL);
        struct rdma_cm_id **ids = connect_ends(2, 1, 1, queue);
        workers[i] = (struct worker){.queue = queue, .pair = ids[0]->qp, .receiver = ids[1]->qp};
    }
    run_workers(count);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(int);
    } jobs[] = {{"pairs", pairs},         {"regions", regions}, {"processes", all_to_all},
                {"gibibytes", gibibytes}, {"writers", writers}, {"senders", senders}};
    /* An iWARP connection takes a descriptor. */
    struct rlimit files;
    require(getrlimit(RLIMIT_NOFILE, &files) == 0, "getrlimit");
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0, "setrlimit");
    for (size_t i = 0; argc == 3 && atoi(argv[2]) > 0 && i < sizeof jobs / sizeof *jobs; i++)
        if (!strcmp(argv[1], jobs[i].name)) return jobs[i].run(atoi(argv[2])), 0;
    fputs("usage: scale pairs|regions|processes|gibibytes|writers|senders N\n", stderr);
    return 2;
}
