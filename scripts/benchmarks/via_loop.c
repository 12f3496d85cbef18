/* Two processes on libvipl at reliable delivery, a core each: `ping COUNT`, or `write COUNT BYTES [polled]`.
 * They work as ib_send_lat and ib_write_bw do. The target of that sleeps, unless -R makes it poll for the end. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <vipl.h>

#include "median.h"

#define DEPTH 128
#define TRY(call) try(call, #call)

struct place {
    void *start;
    VIP_MEM_HANDLE handle;
};

static VIP_NIC_HANDLE nic;
static VIP_PROTECTION_HANDLE tag;
static VIP_VI_HANDLE vi;
static struct place pool;

static void try(VIP_RETURN code, const char *call) {
    if (code != VIP_SUCCESS) {
        fprintf(stderr, "%s gave %d\n", call, code);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void take_core(int nth) {
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static struct place allocate(size_t bytes, int fill) {
    struct place place = {memset(aligned_alloc(4096, bytes), fill, bytes), 0};
    TRY(VipRegisterMem(nic, place.start, bytes, &(VIP_MEM_ATTRIBUTES){tag, VIP_TRUE, VIP_FALSE}, &place.handle));
    return place;
}

static VIP_DESCRIPTOR *describe(int index, struct place data, size_t bytes, const struct place *remote) {
    VIP_DESCRIPTOR *descriptor = (VIP_DESCRIPTOR *)pool.start + index;
    descriptor->CS = (VIP_CONTROL_SEGMENT){.SegCount = remote ? 2 : 1, .Control = remote ? VIP_CONTROL_OP_RDMAWRITE : 0};
    if (remote)
        descriptor->DS[0].Remote = (VIP_ADDRESS_SEGMENT){{.Address = remote->start}, remote->handle, 0};
    descriptor->DS[remote != NULL].Local = (VIP_DATA_SEGMENT){{.Address = data.start}, data.handle, bytes};
    return descriptor;
}

static VIP_DESCRIPTOR *spin(VIP_RETURN done(VIP_VI_HANDLE, VIP_DESCRIPTOR **)) {
    VIP_DESCRIPTOR *descriptor;
    VIP_RETURN code;
    while ((code = done(vi, &descriptor)) == VIP_NOT_DONE) {}
    TRY(code);
    return descriptor;
}

static void ping(int leads, int count, struct place memory) {
    double *times = calloc(count + 1, sizeof *times);
    VIP_DESCRIPTOR *send = describe(2, memory, 8, NULL);
    for (int i = 0; i <= count; i++) {
        VIP_DESCRIPTOR *used = !leads || i ? spin(VipRecvDone) : NULL;
        if (leads)
            times[i] = now();
        if (i == count && leads)
            break;
        TRY(VipPostSend(vi, send, pool.handle));
        if (used)
            TRY(VipPostRecv(vi, used, pool.handle));
        spin(VipSendDone);
        if (i == count - 1 && !leads)
            return;
    }
    for (int i = 0; i < count; i++)
        times[i] = (times[i + 1] - times[i]) / 2;
    print_median(times, count);
}

/* The target learns of the end from a send, which follows the writes. */
static void stream(int count, struct place memory, size_t bytes, struct place target) {
    VIP_DESCRIPTOR *writes[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        writes[i] = describe(2 + i, memory, bytes, &target);
    double start = now();
    for (int posted = 0, done = 0; done < count; done++) {
        for (; posted < count && posted - done < DEPTH; posted++)
            TRY(VipPostSend(vi, writes[posted % DEPTH], pool.handle));
        spin(VipSendDone);
    }
    printf("{\"bandwidth\": %f}\n", (double)count * bytes / (1 << 20) / (now() - start) * 1e6);
    TRY(VipPostSend(vi, describe(2, memory, 0, NULL), pool.handle));
    spin(VipSendDone);
}

int main(int argc, char **argv) {
    int count = atoi(argv[2]), pipe_ends[2], status = 0;
    size_t bytes = argc > 3 ? (size_t)atol(argv[3]) : 4096;
    int leads = pipe(pipe_ends) == 0 && fork() != 0;
    union { VIP_NET_ADDRESS net; char room[32]; } address = {0};
    VIP_DESCRIPTOR *last;
    take_core(leads);
    TRY(VipOpenNic("ghost0", &nic));
    TRY(VipCreatePtag(nic, &tag));
    pool = allocate(3 * 4096, 0);
    struct place memory = allocate(bytes, leads), inbox = allocate(4096, 0), target;
    VIP_VI_ATTRIBUTES attributes = {VIP_SERVICE_RELIABLE_DELIVERY, bytes, NULL, tag, VIP_TRUE, VIP_FALSE};
    TRY(VipCreateVi(nic, &attributes, NULL, NULL, &vi));
    for (int i = 0; i < 2; i++)
        TRY(VipPostRecv(vi, describe(i, inbox, 8, NULL), pool.handle));
    TRY(VipNSInit(nic, NULL));
    TRY(VipNSGetHostByName(nic, "localhost", &address.net, 0));
    TRY(VipConnectPeerRequest(vi, &address.net, &address.net, 10000));
    TRY(VipConnectPeerWait(vi, &attributes));
    if ((leads ? read(pipe_ends[0], &target, sizeof target) : write(pipe_ends[1], &memory, sizeof memory)) != sizeof target)
        return 1;

    if (!strcmp(argv[1], "ping")) {
        ping(leads, count, memory);
    } else if (leads) {
        stream(count, memory, bytes, target);
    } else {
        if (argc > 4)
            spin(VipRecvDone);
        else
            TRY(VipRecvWait(vi, VIP_INFINITE, &last));
        status = memchr(memory.start, 0, bytes) != NULL;
    }
    /* The follower stays until the leader has left, so that no acknowledgement is cut off. */
    if (!leads)
        VipRecvWait(vi, VIP_INFINITE, &last);
    TRY(VipCloseNic(nic));
    return (leads && wait(&status) < 0) || status != 0;
}
