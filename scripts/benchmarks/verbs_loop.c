/* The verbs at full speed, with 8-byte messages: verbs_loop TEST -p PORT [SERVER].
 * crates/ghostnic/examples/verbs_loop.rs is the same program in Rust. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "median.h"

enum { SENDS = 128, RECEIVES = 512, SIGNAL_EVERY = 32, POLL_BATCH = 16, TURNS = 21 };
enum { ROUND_TRIPS = 4000, MESSAGES = 64000, PAGE = 4096 };

#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "verbs_loop: failed: %s\n", #condition); \
            exit(1); \
        } \
    } while (0)

struct address {
    uint64_t page;
    uint32_t key, number, lid;
};

struct buffer {
    _Alignas(64) uint64_t number;
};

static struct ibv_qp *pair;
static struct ibv_cq *queue;
static struct buffer *buffers;
static uint32_t buffers_key;
static _Atomic uint64_t *page;
static struct address remote;
static uint64_t posted, completed, received;
static bool is_client;

static void post_receive(uint64_t index)
{
    struct ibv_sge sge = {(uintptr_t)&buffers[index], 8, buffers_key};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *bad;
    REQUIRE(!ibv_post_recv(pair, &request, &bad));
}

static void exchange(int peer, const void *ours, void *theirs, ssize_t bytes)
{
    REQUIRE(write(peer, ours, bytes) == bytes && recv(peer, theirs, bytes, MSG_WAITALL) == bytes);
}

static void meet(int peer)
{
    char byte = 0;
    exchange(peer, &byte, &byte, 1);
}

static void connect_pair(void)
{
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_4096, .dest_qp_num = remote.number,
        .ah_attr = {.dlid = remote.lid, .port_num = 1}, .max_dest_rd_atomic = 16, .max_rd_atomic = 16,
        .min_rnr_timer = 7, .timeout = 17, .retry_cnt = 7, .rnr_retry = 7,
    };
    REQUIRE(!ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    REQUIRE(!ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void set_up(int peer)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    REQUIRE(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_port_attr port;
    REQUIRE(context && !ibv_query_port(context, 1, &port));
    struct ibv_pd *domain = ibv_alloc_pd(context);
    REQUIRE(domain && (queue = ibv_create_cq(context, 1024, NULL, NULL, 0)));
    struct ibv_qp_init_attr shape = {
        .send_cq = queue, .recv_cq = queue, .cap = {SENDS, RECEIVES, 1, 1, 64}, .qp_type = IBV_QPT_RC};
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    REQUIRE((pair = ibv_create_qp(domain, &shape)));
    REQUIRE(!ibv_modify_qp(pair, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));

    size_t bytes = (SENDS + RECEIVES) * sizeof *buffers;
    REQUIRE((page = aligned_alloc(PAGE, PAGE)) && (buffers = aligned_alloc(PAGE, bytes)));
    *page = 0;
    struct ibv_mr *open = ibv_reg_mr(domain, (void *)page, PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct ibv_mr *own = ibv_reg_mr(domain, buffers, bytes, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(open && own);
    buffers_key = own->lkey;
    for (int index = 0; index < RECEIVES; index++)
        post_receive(index);

    struct address ours = {(uintptr_t)page, open->rkey, pair->qp_num, port.lid};
    exchange(peer, &ours, &remote, sizeof ours);
    connect_pair();
}

static void poll_queue(void)
{
    struct ibv_wc batch[POLL_BATCH];
    int count = ibv_poll_cq(queue, POLL_BATCH, batch);
    REQUIRE(count >= 0);
    for (struct ibv_wc *done = batch; done < batch + count; done++) {
        REQUIRE(done->status == IBV_WC_SUCCESS);
        if (done->opcode == IBV_WC_RECV) {
            REQUIRE(done->byte_len == 8 && buffers[done->wr_id].number == ++received);
            post_receive(done->wr_id);
        } else {
            completed = done->wr_id;
        }
    }
}

/* Waits for a free slot, and returns the next message's number. */
static uint64_t next_number(void)
{
    while (posted - completed == SENDS)
        poll_queue();
    return ++posted;
}

static inline void post(enum ibv_wr_opcode opcode, uint64_t *number, unsigned flags)
{
    struct ibv_sge sge = {(uintptr_t)number, 8, buffers_key};
    struct ibv_send_wr request, *bad;
    /* Field by field, as fast programs do: an initialiser would clear all 128 bytes. */
    request.wr_id = *number, request.next = NULL, request.sg_list = &sge, request.num_sge = 1;
    request.opcode = opcode, request.send_flags = flags;
    request.wr.rdma.remote_addr = remote.page, request.wr.rdma.rkey = remote.key;
    REQUIRE(!ibv_post_send(pair, &request, &bad));
}

static inline void post_inline(enum ibv_wr_opcode opcode)
{
    uint64_t number = next_number();
    post(opcode, &number, IBV_SEND_INLINE | (number % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED));
}

static void send_inline(void) { post_inline(IBV_WR_SEND); }
static void write_inline(void) { post_inline(IBV_WR_RDMA_WRITE); }

static void send_buffer(void)
{
    uint64_t number = next_number(), *buffer = &buffers[RECEIVES + number % SENDS].number;
    *buffer = number;
    post(IBV_WR_SEND, buffer, IBV_SEND_SIGNALED);
}

static void await_message(uint64_t number)
{
    while (received < number)
        poll_queue();
}

static void await_write(uint64_t number)
{
    while (atomic_load_explicit(page, memory_order_acquire) != number) {}
}

static void await_completions(void)
{
    while (completed < posted)
        poll_queue();
}

static inline void ping_pong(void (*post_one)(void), void (*await)(uint64_t))
{
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        if (!is_client)
            await(posted + 1);
        post_one();
        if (is_client)
            await(posted);
    }
}

static inline void stream(void (*post_one)(void))
{
    for (int message = 0; message < MESSAGES; message++)
        post_one();
    await_completions();
}

static void take_turn(const char *test, uint64_t turn)
{
    if (!strcmp(test, "send-latency")) {
        ping_pong(send_inline, await_message);
    } else if (!strcmp(test, "write-latency")) {
        ping_pong(write_inline, await_write);
    } else if (!strcmp(test, "send-rate")) {
        is_client ? stream(send_buffer) : await_message((turn + 1) * MESSAGES);
    } else {
        REQUIRE(!strcmp(test, "write-rate"));
        if (is_client)
            stream(write_inline);
    }
}

static int find_peer(const char *port, const char *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(peer >= 0 && inet_pton(AF_INET, server ? server : "127.0.0.1", &address.sin_addr) == 1);
    if (server)
        REQUIRE(!connect(peer, (struct sockaddr *)&address, sizeof address));
    else
        REQUIRE(!bind(peer, (struct sockaddr *)&address, sizeof address) && !listen(peer, 1) &&
                (peer = accept(peer, NULL, NULL)) >= 0);
    return peer;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
    REQUIRE(count == 4 || count == 5);
    const char *test = arguments[1];
    int peer = find_peer(arguments[3], arguments[4]);
    is_client = count == 5;
    set_up(peer);
    meet(peer);
    double seconds[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        double start = now();
        take_turn(test, turn);
        seconds[turn] = now() - start;
    }
    await_completions();
    meet(peer);
    REQUIRE(strcmp(test, "write-rate") || is_client || *page == (uint64_t)TURNS * MESSAGES);
    double median = median_of(seconds, TURNS);
    if (strstr(test, "latency"))
        printf("{\"median\": %f}\n", median * 1e6 / (2 * ROUND_TRIPS));
    else
        printf("{\"rate\": %f}\n", MESSAGES / median / 1e6);
}
