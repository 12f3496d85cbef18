/* Prints, as a JSON object, what opening the device costs, and the CPU time that the device then takes
 * while a connected queue pair that has carried a message lies idle. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SETTLE_MICROSECONDS = 100000, IDLE_MICROSECONDS = 500000 };

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static double milliseconds(clockid_t clock) {
    struct timespec t;
    require(clock_gettime(clock, &t) == 0, "clock_gettime");
    return t.tv_sec * 1e3 + t.tv_nsec * 1e-6;
}

/* From smaps_rollup, which counts pages; statm only estimates. */
static double resident_mebibytes(void) {
    long kibibytes;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    require(file && fscanf(file, "%*[^\n] Rss: %ld", &kibibytes) == 1, "/proc/self/smaps_rollup");
    fclose(file);
    return kibibytes / 1024.0;
}

/* The clock that pthread_getcpuclockid gives, for a thread of which we know only the number. */
static clockid_t cpu_clock(pid_t thread) { return (clockid_t)(~(unsigned)thread << 3 | 6); }

static double other_threads_milliseconds(void) {
    double total = 0;
    DIR *threads = opendir("/proc/self/task");
    require(threads != NULL, "/proc/self/task");
    for (struct dirent *entry; (entry = readdir(threads));) {
        pid_t thread = atoi(entry->d_name);
        if (thread && thread != getpid()) total += milliseconds(cpu_clock(thread));
    }
    closedir(threads);
    return total;
}

static void modify(struct ibv_qp *pair, struct ibv_qp_attr *attributes, enum ibv_qp_state state, int mask) {
    attributes->qp_state = state;
    require(!(errno = ibv_modify_qp(pair, attributes, IBV_QP_STATE | mask)), "ibv_modify_qp");
}

static void send_to_self(struct ibv_context *context) {
    struct ibv_port_attr port;
    require(!(errno = ibv_query_port(context, 1, &port)), "ibv_query_port");
    struct ibv_pd *domain = ibv_alloc_pd(context);
    require(domain != NULL, "ibv_alloc_pd");
    struct ibv_cq *queue = ibv_create_cq(context, 2, NULL, NULL, 0);
    require(queue != NULL, "ibv_create_cq");
    struct ibv_qp_init_attr spec = {
        .send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp *pair = ibv_create_qp(domain, &spec);
    require(pair != NULL, "ibv_create_qp");

    struct ibv_qp_attr attributes = {.port_num = 1, .path_mtu = port.active_mtu, .dest_qp_num = pair->qp_num,
                                     .ah_attr = {.dlid = port.lid, .port_num = 1}, .timeout = 14, .retry_cnt = 7};
    modify(pair, &attributes, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    modify(pair, &attributes, IBV_QPS_RTR,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER);
    modify(pair, &attributes, IBV_QPS_RTS,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);

    struct ibv_recv_wr receive = {0}, *bad_receive;
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *bad_send;
    require(!(errno = ibv_post_recv(pair, &receive, &bad_receive)), "ibv_post_recv");
    require(!(errno = ibv_post_send(pair, &send, &bad_send)), "ibv_post_send");
    for (int completed = 0; completed < 2;) {
        struct ibv_wc completion = {0};
        int polled = ibv_poll_cq(queue, 1, &completion);
        require(polled >= 0 && completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
        completed += polled;
    }
}

int main(void) {
    double resident = resident_mebibytes(), start = milliseconds(CLOCK_MONOTONIC);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    require(devices && devices[0], "ibv_get_device_list");
    struct ibv_context *context = ibv_open_device(devices[0]);
    require(context != NULL, "ibv_open_device");
    double time = milliseconds(CLOCK_MONOTONIC) - start;
    usleep(SETTLE_MICROSECONDS);
    resident = resident_mebibytes() - resident;

    send_to_self(context);
    usleep(SETTLE_MICROSECONDS);
    double busy = other_threads_milliseconds();
    usleep(IDLE_MICROSECONDS);
    busy = other_threads_milliseconds() - busy;

    printf("{\"time\": %g, \"resident\": %g, \"idle\": %g}\n", time, resident, busy * 1e6 * 1e3 / IDLE_MICROSECONDS);
    return 0;
}
