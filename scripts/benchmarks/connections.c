/* Prints, as a JSON object, how many connections a second a client makes to a server in another process,
 * one after the other. Each is resolved, gets a queue pair at both ends, is established, and is torn down. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CONNECTIONS = 5000, DEPTH = 16, TIMEOUT_MILLISECONDS = 2000 };

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static double seconds(void) {
    struct timespec t;
    require(clock_gettime(CLOCK_MONOTONIC, &t) == 0, "clock_gettime");
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    require(rdma_get_cm_event(channel, &event) == 0 && event->event == type, rdma_event_str(type));
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void create_queue_pair(struct rdma_cm_id *id) {
    static struct ibv_cq *cq;
    if (!cq) cq = ibv_create_cq(id->verbs, 2 * DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    require(cq && rdma_create_qp(id, NULL, &init) == 0, "rdma_create_qp");
}

static void destroy(struct rdma_cm_id *id) {
    rdma_destroy_qp(id);
    require(rdma_destroy_id(id) == 0, "rdma_destroy_id");
}

static void serve(struct rdma_event_channel *channel, struct sockaddr_in address, int to_client) {
    struct rdma_cm_id *id;
    require(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    require(rdma_bind_addr(id, (struct sockaddr *)&address) == 0 && rdma_listen(id, 0) == 0, "listen");
    in_port_t port = rdma_get_src_port(id);
    require(write(to_client, &port, sizeof port) == sizeof port, "write");
    for (int i = 0; i < CONNECTIONS; i++) {
        id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
        create_queue_pair(id);
        require(rdma_accept(id, NULL) == 0, "rdma_accept");
        await(channel, RDMA_CM_EVENT_ESTABLISHED);
        await(channel, RDMA_CM_EVENT_DISCONNECTED);
        destroy(id);
    }
}

static void connect_once(struct rdma_event_channel *channel, struct sockaddr *server) {
    struct rdma_cm_id *id;
    require(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    require(rdma_resolve_addr(id, NULL, server, TIMEOUT_MILLISECONDS) == 0, "rdma_resolve_addr");
    await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    require(rdma_resolve_route(id, TIMEOUT_MILLISECONDS) == 0, "rdma_resolve_route");
    await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_queue_pair(id);
    require(rdma_connect(id, NULL) == 0, "rdma_connect");
    await(channel, RDMA_CM_EVENT_ESTABLISHED);
    require(rdma_disconnect(id) == 0, "rdma_disconnect");
    await(channel, RDMA_CM_EVENT_DISCONNECTED);
    destroy(id);
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int ends[2], status;
    require(pipe(ends) == 0, "pipe");
    pid_t server = fork();
    require(server >= 0, "fork");
    struct rdma_event_channel *channel = rdma_create_event_channel();
    require(channel != NULL, "rdma_create_event_channel");
    if (server == 0) {
        serve(channel, address, ends[1]);
        return 0;
    }
    close(ends[1]);
    require(read(ends[0], &address.sin_port, sizeof address.sin_port) == sizeof address.sin_port, "read");

    double start = seconds();
    for (int i = 0; i < CONNECTIONS; i++) connect_once(channel, (struct sockaddr *)&address);
    double elapsed = seconds() - start;
    require(waitpid(server, &status, 0) == server && status == 0, "the server");
    printf("{\"connections\": %f}\n", CONNECTIONS / elapsed);
    return 0;
}
