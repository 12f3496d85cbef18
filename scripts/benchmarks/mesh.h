/* Processes that connect to each other through librdmacm, so that one program serves every link. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PROCESSES = 1024, DEPTH = 128, CALLS_AT_ONCE = 64, TIMEOUT_MILLISECONDS = 2000, MESSAGE = 8 };

static struct board {
    pthread_barrier_t barrier;
    in_port_t ports[MOST_PROCESSES];
} *board;

static int rank, processes;
static struct rdma_event_channel *events;
static struct ibv_pd *domain;
static struct ibv_cq *common_queue;
static struct ibv_mr *inbox;

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static double microseconds(void) {
    struct timespec t;
    require(clock_gettime(CLOCK_MONOTONIC, &t) == 0, "clock_gettime");
    return t.tv_sec * 1e6 + t.tv_nsec * 1e-3;
}

static void *map(size_t length, int sharing) {
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    return memory;
}

/* Returns, with the time, once every process has called it. */
static double meet(void) {
    pthread_barrier_wait(&board->barrier);
    return microseconds();
}

/* Returns in `count` children. The parent ends with the first that fails, or with the last. */
static void split(int count) {
    pthread_barrierattr_t shared;
    require(count <= MOST_PROCESSES, "too many processes");
    board = map(sizeof *board, MAP_SHARED);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, processes = count);
    for (rank = 0; rank < count; rank++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        if (child == 0) return (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    for (int status; wait(&status) > 0;)
        if (status) exit(1);
    exit(0);
}

static struct sockaddr_in loopback(in_port_t port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static struct ibv_cq *create_queue(int pairs, struct ibv_comp_channel *channel) {
    struct ibv_cq *queue = ibv_create_cq(domain->context, 2 * DEPTH * pairs, NULL, channel, 0);
    require(queue != NULL, "ibv_create_cq");
    return queue;
}

/* Listens, and makes one completion queue for so many queue pairs. */
static void open_device(int pairs) {
    struct sockaddr_in address = loopback(0);
    struct rdma_cm_id *id;
    require((events = rdma_create_event_channel()) != NULL, "rdma_create_event_channel");
    require(rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    require(rdma_bind_addr(id, (struct sockaddr *)&address) == 0 && rdma_listen(id, 0) == 0, "listen");
    board->ports[rank] = rdma_get_src_port(id);
    require((domain = ibv_alloc_pd(id->verbs)) != NULL, "ibv_alloc_pd");
    common_queue = create_queue(pairs, ibv_create_comp_channel(id->verbs));
    inbox = ibv_reg_mr(domain, map(MESSAGE, MAP_PRIVATE), MESSAGE, IBV_ACCESS_LOCAL_WRITE);
    require(inbox != NULL, "ibv_reg_mr");
    meet();
}

static void post_receive(struct ibv_qp *pair) {
    struct ibv_sge sge = {(uintptr_t)inbox->addr, MESSAGE, inbox->lkey};
    struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1}, *bad;
    require(!(errno = ibv_post_recv(pair, &request, &bad)), "ibv_post_recv");
}

/* Sends or writes the 8 bytes of `word`. */
static void post(struct ibv_qp *pair, enum ibv_wr_opcode opcode, uint64_t word, void *address, uint32_t key) {
    struct ibv_sge sge = {(uintptr_t)&word, MESSAGE, 0};
    struct ibv_send_wr *bad, request = {.sg_list = &sge, .num_sge = 1, .opcode = opcode,
                                        .send_flags = IBV_SEND_INLINE, .wr.rdma = {(uintptr_t)address, key}};
    require(!(errno = ibv_post_send(pair, &request, &bad)), "ibv_post_send");
}

static void send_message(struct ibv_qp *pair) { post(pair, IBV_WR_SEND, 0, NULL, 0); }

static int take_completions(struct ibv_cq *queue, int most) {
    struct ibv_wc completions[DEPTH];
    int count = ibv_poll_cq(queue, most < DEPTH ? most : DEPTH, completions);
    require(count >= 0, "ibv_poll_cq");
    for (int i = 0; i < count; i++)
        require(completions[i].status == IBV_WC_SUCCESS, ibv_wc_status_str(completions[i].status));
    return count;
}

static void spin_for(struct ibv_cq *queue, int count) {
    while (count) count -= take_completions(queue, count);
}

static void sleep_for(int count) {
    for (int is_armed = 0; count;) {
        int taken = take_completions(common_queue, count);
        count -= taken;
        if (taken) continue;
        if (is_armed) {
            void *context;
            require(ibv_get_cq_event(common_queue->channel, &common_queue, &context) == 0, "ibv_get_cq_event");
            ibv_ack_cq_events(common_queue, 1);
        } else {
            require(ibv_req_notify_cq(common_queue, 0) == 0, "ibv_req_notify_cq");
        }
        is_armed = !is_armed;
    }
}

/* Every receive is posted, as in a program that is ready for traffic. */
static void furnish(struct rdma_cm_id *id, struct ibv_cq *queue) {
    struct ibv_qp_init_attr init = {.send_cq = queue, .recv_cq = queue, .cap = {DEPTH, DEPTH, 1, 1, MESSAGE},
                                    .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    require(rdma_create_qp(id, domain, &init) == 0, "rdma_create_qp");
    for (int i = 0; i < DEPTH; i++) post_receive(id->qp);
}

/* A caller's id has a context, and an answering one has none. */
static void call(int callee) {
    struct sockaddr_in address = loopback(board->ports[callee]);
    struct rdma_cm_id *id;
    require(rdma_create_id(events, &id, &rank, RDMA_PS_TCP) == 0, "rdma_create_id");
    require(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MILLISECONDS) == 0, "rdma_resolve_addr");
}

/* Makes `calls` calls, to the processes from 0 to `callees` - 1 in turn, and answers others until there are `ends`. */
static struct rdma_cm_id **connect_ends(int ends, int calls, int callees, struct ibv_cq *queue) {
    struct rdma_cm_id **ids = calloc(ends, sizeof *ids);
    require(ids != NULL, "calloc");
    for (int made = 0, called = 0, answered = 0; made < ends;) {
        for (; called < calls && called - answered < CALLS_AT_ONCE; called++) call(called % callees);
        struct rdma_cm_event *event;
        require(rdma_get_cm_event(events, &event) == 0, "rdma_get_cm_event");
        struct rdma_cm_id *id = event->id;
        if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
            require(rdma_resolve_route(id, TIMEOUT_MILLISECONDS) == 0, "rdma_resolve_route");
        } else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
            furnish(id, queue);
            require(rdma_connect(id, NULL) == 0, "rdma_connect");
        } else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            furnish(id, queue);
            require(rdma_accept(id, NULL) == 0, "rdma_accept");
        } else {
            require(event->event == RDMA_CM_EVENT_ESTABLISHED, rdma_event_str(event->event));
            answered += id->context != NULL;
            ids[made++] = id;
        }
        rdma_ack_cm_event(event);
    }
    return ids;
}

/* Connects this process `each` times to every other, and carries a message each way on every connection. */
static struct rdma_cm_id **connect_all(int each) {
    int ends = each * (processes - 1);
    struct rdma_cm_id **ids = connect_ends(ends, each * rank, rank, common_queue);
    for (int i = 0; i < ends; i++) send_message(ids[i]->qp);
    sleep_for(2 * ends);
    meet();
    return ids;
}

static void destroy_all(struct rdma_cm_id **ids, int count) {
    for (int i = 0; i < count; i++) {
        rdma_destroy_qp(ids[i]);
        require(rdma_destroy_id(ids[i]) == 0, "rdma_destroy_id");
    }
    free(ids);
}
