/* Moving data, and the ways to learn that it has moved. */
#include "rig.h"

#define RECEIVE (DONE | VIP_STATUS_OP_RECEIVE)
#define WRITE (DONE | VIP_STATUS_OP_RDMA_WRITE)
#define READ (DONE | VIP_STATUS_OP_RDMA_READ)

/* Around what fits behind each header, and in a message. */
static const size_t sizes[] = {0, 1, 224, 225, 248, 249, 16384, 16385, MOST_BYTES};
#define EACH_SIZE for (size_t i = 0, size; i < sizeof sizes / sizeof *sizes && (size = sizes[i], 1); i++)

/* Adds the bytes as two segments with an empty one between. */
static VIP_DESCRIPTOR *in_parts(VIP_DESCRIPTOR *descriptor, struct memory memory, size_t first, size_t bytes) {
    return add(add(add(descriptor, memory, first), (struct memory){NULL, 0}, 0), at(memory, first), bytes - first);
}

static void sends(void) {
    VIP_VI_HANDLE vi = connected();
    struct memory inbox = at(own, MOST_BYTES - 1);
    EACH_SIZE {
        VIP_DESCRIPTOR *receive = post_recv(vi, in_parts(describe(0), inbox, size / 2, size + 1));
        VIP_DESCRIPTOR *send = in_parts(describe(0), own, size / 3, size - (size == MOST_BYTES));
        size = send->CS.Length;
        fill(own, size, i), inbox.start[size] = 0;
        meet();
        IS(perform(vi, i % 2 ? with_immediate(send, 0xabcdef00 + i) : send), DONE);
        IS(received(vi), RECEIVE | (i % 2 ? VIP_STATUS_IMMEDIATE : 0));
        CHECK(receive->CS.Length == size && holds(inbox, size, i) && !inbox.start[size]);
        IS(receive->CS.ImmediateData, i % 2 ? 0xabcdef00 + i : 0);
    }
}

static void writes(void) {
    VIP_VI_HANDLE vi = connected();
    struct memory inbox = at(own, MOST_BYTES);
    for (int has_immediate = 0; has_immediate < 2; has_immediate++) {
        EACH_SIZE {
            VIP_DESCRIPTOR *receive = post_recv(vi, describe(0));
            VIP_DESCRIPTOR *write = in_parts(put(at(remote, MOST_BYTES), own, 0), own, size / 3, size);
            fill(own, size, i), memset(inbox.start, 0, MOST_BYTES);
            meet();
            IS(perform(vi, has_immediate ? with_immediate(write, 7) : write), WRITE);
            if (level == RECEPTION) {
                meet();
                CHECK(holds(inbox, size, i));
            }
            if (!has_immediate)
                IS(perform(vi, describe(0)), DONE);
            IS(received(vi), has_immediate ? DONE | VIP_STATUS_OP_REMOTE_RDMA_WRITE | VIP_STATUS_IMMEDIATE : RECEIVE);
            CHECK(holds(inbox, size, i) && (size == MOST_BYTES || !inbox.start[size]));
            CHECK(!has_immediate || (receive->CS.Length == size && receive->CS.ImmediateData == 7));
        }
    }
}

/* One segment and no flag. The second write of each size has a grant, and no send to wait for. */
static void plain_descriptors(void) {
    VIP_VI_HANDLE vi = connected();
    struct memory inbox = allocate(MOST_BYTES + 1, 0, 0), marks = at(own, MOST_BYTES);
    EACH_SIZE {
        VIP_DESCRIPTOR *receive = post_recv(vi, message(inbox, size + i % 2));
        fill(own, size, i), inbox.start[size] = 0;
        meet();
        IS(perform(vi, put(at(remote, MOST_BYTES), own, size / 2)), WRITE);
        IS(perform(vi, put(at(remote, MOST_BYTES), own, size)), WRITE);
        IS(perform(vi, message(own, size)), DONE);
        IS(received(vi), RECEIVE);
        CHECK(receive->CS.Length == size && holds(inbox, size, i) && !inbox.start[size] && holds(marks, size, i));
    }
}

static void reads(void) {
    VIP_VI_HANDLE vi = connected();
    struct memory inbox = at(own, MOST_BYTES);
    fill(own, MOST_BYTES, is_server);
    meet();
    EACH_SIZE {
        memset(inbox.start, 0, MOST_BYTES);
        IS(perform(vi, in_parts(get(remote, inbox, 0), inbox, size / 3, size)), READ);
        CHECK(holds(inbox, size, !is_server) && (size == MOST_BYTES || !inbox.start[size]));
    }
    /* The fenced send carries what the read before it has fetched. */
    struct memory echo = allocate(MOST_BYTES, 0, 0);
    post_recv(vi, message(echo, MOST_BYTES)), memset(inbox.start, 0, MOST_BYTES);
    meet();
    post_send(vi, get(remote, inbox, MOST_BYTES));
    post_send(vi, add(describe(VIP_CONTROL_QFENCE), inbox, MOST_BYTES));
    CHECK(sent(vi) == READ && sent(vi) == DONE && received(vi) == RECEIVE && holds(echo, MOST_BYTES, is_server));
}

/* More than the queue pair holds, both ways at once. Each word is written twice, and the later write must win. */
static void a_flood_keeps_its_order(void) {
    enum { ROUNDS = 200 };
    VIP_VI_HANDLE vi = connected();
    struct memory inbox = allocate(ROUNDS * 20000, 0, 0), marks = at(own, MOST_BYTES);
    VIP_DESCRIPTOR *posted[3 * ROUNDS], *done;
    fill(own, 30000, 0);
    for (int i = 0; i < ROUNDS; i++)
        post_recv(vi, describe(0)), post_recv(vi, message(at(inbox, i * 20000), 20000));
    meet();
    for (int i = 0; i < ROUNDS; i++) {
        struct memory mark = at(remote, MOST_BYTES + 8 * i);
        posted[3 * i] = post_send(vi, with_immediate(put(mark, at(own, 1), 8), i));
        posted[3 * i + 1] = post_send(vi, put(mark, at(own, 2), 8));
        posted[3 * i + 2] = post_send(vi, message(at(own, i), i * 100));
    }
    for (int i = 0; i < ROUNDS; i++) {
        OK(VipRecvWait(vi, PATIENCE, &done));
        IS(done->CS.ImmediateData, i);
        IS(received(vi), RECEIVE);
        CHECK(holds(at(inbox, i * 20000), i * 100, i) && holds(at(marks, 8 * i), 8, 2));
    }
    for (int i = 0; i < 3 * ROUNDS; i++) {
        OK(VipSendWait(vi, PATIENCE, &done));
        IS(done, posted[i]);
    }
}

static void the_largest_transfer_in_the_most_segments(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    size_t size = attributes.MaxTransferSize = limits.MaxTransferSize, part = size / 251;
    struct memory memory = allocate(size, 0, 0);
    VIP_DESCRIPTOR *descriptor = describe(0);
    VIP_VI_HANDLE vi = create(attributes, NULL, NULL);
    for (size_t i = 0; i < limits.MaxSegmentsPerDesc; i++)
        add(descriptor, at(memory, i * part), i < 251 ? part : size % 251);
    if (is_server) {
        post_recv(vi, descriptor);
        IS(received(join(vi)), RECEIVE);
        CHECK(descriptor->CS.Length == size && holds(memory, size, 0));
    } else {
        fill(memory, size, 0);
        IS(perform(join(vi), descriptor), DONE);
    }
}

static void a_status_appears_with_no_call(void) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    volatile VIP_DESCRIPTOR *receive = post_recv(vi, message(own, 8)), *send = post_send(join(vi), message(at(own, 8), 8));
    UNTIL(receive->CS.Status == RECEIVE && send->CS.Status == DONE);
}

static void a_write_does_not_overtake_a_send(void) {
    VIP_VI_HANDLE vi = connected();
    volatile unsigned char *flag = own.start + MOST_BYTES;
    fill(own, is_server ? 0 : 1000, 0);
    for (int round = 0; round < 50; round++) {
        volatile VIP_DESCRIPTOR *receive = is_server ? post_recv(vi, message(own, 1000)) : NULL;
        meet();
        if (is_server) {
            while (*flag != pattern(round, 0))
                sched_yield();
            CHECK(receive->CS.Status == RECEIVE && received(vi) == RECEIVE);
        } else {
            post_send(vi, message(own, 1000)), post_send(vi, put(at(remote, MOST_BYTES), at(own, round), 1));
            CHECK(sent(vi) == DONE && sent(vi) == WRITE);
        }
    }
}

static void completion_queues(void) {
    VIP_CQ_HANDLE cq;
    VIP_VI_HANDLE vis[2], named;
    VIP_BOOLEAN is_recv;
    VIP_DESCRIPTOR *descriptor;
    int seen = 0;
    OK(VipCreateCQ(nic, 4, &cq));
    for (int i = 0; i < 2; i++) {
        post_recv(vis[i] = create(usual(), cq, cq), describe(0));
        post_send(join(vis[i]), describe(0));
    }
    for (int i = 0; i < 4; i++) {
        if (i % 2)
            OK(VipCQWait(cq, PATIENCE, &named, &is_recv));
        else
            UNTIL(VipCQDone(cq, &named, &is_recv) == VIP_SUCCESS);
        OK((is_recv ? VipRecvDone : VipSendDone)(named, &descriptor));
        seen |= 1 << (2 * (named == vis[1]) + is_recv);
    }
    IS(seen, 15);
    IS(VipCQDone(cq, &named, &is_recv), VIP_NOT_DONE);
}

static _Atomic int calls;
static VIP_DESCRIPTOR *handed[3];

static void keep(VIP_PVOID place, VIP_NIC_HANDLE its_nic, VIP_VI_HANDLE vi, VIP_DESCRIPTOR *descriptor) {
    CHECK(its_nic == nic && state_of(vi) == VIP_STATE_CONNECTED && descriptor->CS.Status & DONE);
    *(VIP_DESCRIPTOR **)place = descriptor;
    calls++;
}

static void close_from_handler(VIP_PVOID context, VIP_NIC_HANDLE its_nic, VIP_VI_HANDLE vi, VIP_BOOLEAN is_recv) {
    CHECK(context == &calls && is_recv);
    OK(VipRecvDone(vi, &(VIP_DESCRIPTOR *){0}));
    meet();
    OK(VipCloseNic(its_nic));
    calls++;
}

static void handlers(void) {
    VIP_VI_HANDLE vi = connected();
    VIP_DESCRIPTOR *first = post_recv(vi, describe(0)), *second = post_recv(vi, describe(0)), *send;
    post_recv(vi, describe(0));
    OK(VipRecvNotify(vi, &handed[0], keep)); OK(VipRecvNotify(vi, &handed[1], keep));
    meet();
    send = post_send(vi, describe(0)), post_send(vi, describe(0)), post_send(vi, describe(0));
    UNTIL(*(volatile VIP_UINT32 *)&send->CS.Status);
    OK(VipSendNotify(vi, &handed[2], keep));
    CHECK(sent(vi) == DONE && sent(vi) == DONE && received(vi) == RECEIVE);
    UNTIL(calls == 3);
    CHECK(handed[0] == first && handed[1] == second && handed[2] == send);

    VIP_CQ_HANDLE cq;
    OK(VipCreateCQ(nic, 1, &cq));
    post_recv(vi = create(usual(), NULL, cq), describe(0));
    IS(perform(join(vi), describe(0)), DONE);
    OK(VipCQNotify(cq, &calls, close_from_handler));
    UNTIL(calls == 4);
    nic = NULL;
}

static void *wait_for_receive(void *vi) { return (void *)(size_t)received(vi); }

static void done_does_not_wait_behind_a_waiter(void) {
    VIP_VI_HANDLE vi = connected();
    pthread_t waiter;
    void *status;
    post_recv(vi, describe(0));
    pthread_create(&waiter, NULL, wait_for_receive, vi);
    for (int i = 0; i < 20; i++, usleep(500))
        IS(VipRecvDone(vi, &(VIP_DESCRIPTOR *){0}), VIP_NOT_DONE);
    meet();
    IS(perform(vi, describe(0)), DONE);
    pthread_join(waiter, &status);
    IS(status, RECEIVE);
}

MAIN(CASE(sends, ANY_LEVEL), CASE(writes, ANY_LEVEL), CASE(reads, RELIABLE), CASE(a_flood_keeps_its_order, ANY_LEVEL),
     CASE(the_largest_transfer_in_the_most_segments, DELIVERY), CASE(a_status_appears_with_no_call, ANY_LEVEL),
     CASE(a_write_does_not_overtake_a_send, RELIABLE), CASE(plain_descriptors, ANY_LEVEL),
     CASE(completion_queues, DELIVERY), CASE(handlers, DELIVERY), CASE(done_does_not_wait_behind_a_waiter, DELIVERY))
