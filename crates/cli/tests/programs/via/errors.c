/* What each reliability level does about each fault. The client sends, and the server is the target. */
#include "rig.h"

static VIP_UINT32 flaw(VIP_UINT32 status) { return status & VIP_STATUS_ERROR_MASK; }

/* An unreliable connection still works, which also shows that the target has seen the fault. Any other is lost. */
static void check_aftermath(VIP_VI_HANDLE vi, int code) {
    if (level == UNRELIABLE) {
        volatile unsigned char *flag = own.start + MOST_BYTES;
        *flag = !is_server;
        meet();
        if (!is_server)
            IS(flaw(perform(vi, put(at(remote, MOST_BYTES), at(own, MOST_BYTES), 1))), 0);
        UNTIL(*flag);
        IS(state_of(vi), VIP_STATE_CONNECTED);
    } else {
        UNTIL(errors[VIP_ERROR_CONN_LOST]);
        IS(state_of(vi), VIP_STATE_ERROR);
    }
    for (int each = 0; each <= VIP_ERROR_CATASTROPHIC; each++) {
        IS(errors[each], level != UNRELIABLE && (each == VIP_ERROR_CONN_LOST || (is_server && each == code)));
        errors[each] = 0;
    }
    meet();
}

/* At reliable delivery the descriptor succeeds if it has left, and is otherwise told or flushed. */
static void send_in_vain(VIP_VI_HANDLE vi, VIP_DESCRIPTOR *descriptor, VIP_UINT32 told) {
    VIP_UINT32 found = flaw(perform(vi, descriptor));
    if (level == DELIVERY)
        CHECK(found == 0 || found == told || found == FLUSHED);
    else
        IS(found, level == RECEPTION ? told : 0);
}

static void no_receive(void) {
    for (int kind = 0; kind < 4; kind++) {
        VIP_VI_HANDLE vi = connected();
        size_t size = kind % 2 ? 100000 : 8;
        fill(at(own, 8), is_server ? 0 : size, 0);
        if (!is_server)
            send_in_vain(vi, kind < 2 ? message(own, size) : with_immediate(put(remote, at(own, 8), size), 1), VIP_STATUS_REMOTE_DESC_ERROR);
        check_aftermath(vi, VIP_ERROR_RECVQ_EMPTY);
        IS(own.start[0], 0);
    }
}

static void faulty_receives(void) {
    for (int kind = 0; kind < 6; kind++) {
        VIP_VI_HANDLE vi = connected();
        const VIP_UINT32 flaws[] = {VIP_STATUS_LENGTH_ERROR, VIP_STATUS_PROTECTION_ERROR, VIP_STATUS_FORMAT_ERROR};
        size_t size = kind < 3 ? 1000 : 8;
        if (is_server)
            post_recv(vi, kind % 3 == 0 ? message(own, size - 1) : kind % 3 == 1 ? message(at(pool, -1), size) : put(remote, own, size));
        meet();
        if (is_server)
            IS(received(vi), DONE | VIP_STATUS_OP_RECEIVE | flaws[kind % 3]);
        else
            send_in_vain(vi, message(own, size), VIP_STATUS_REMOTE_DESC_ERROR);
        check_aftermath(vi, -1);
    }
}

/* The first write gets a grant for the second. */
static void transfers_past_a_small_limit(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    attributes.MaxTransferSize = 8;
    for (int is_write = 0; is_write < 2; is_write++) {
        VIP_VI_HANDLE vi = join(create(attributes, NULL, NULL));
        if (!is_server) {
            IS(flaw(perform(vi, put(remote, own, 8))), 0);
            IS(flaw(perform(vi, is_write ? put(remote, own, 9) : message(own, 9))), VIP_STATUS_LENGTH_ERROR);
        }
        check_aftermath(vi, -1);
    }
}

static void faulty_sends(void) {
    VIP_PROTECTION_HANDLE other_tag;
    OK(VipCreatePtag(nic, &other_tag));
    struct memory foreign = register_at(own.start, 64, other_tag, 0, 0);
    for (int kind = 0; kind < 8; kind++) {
        VIP_VI_HANDLE vi = connected();
        struct {
            VIP_DESCRIPTOR *descriptor;
            VIP_UINT32 flaw;
        } faults[] = {
            {message(own, MOST_BYTES + 1), VIP_STATUS_LENGTH_ERROR},
            {message(foreign, 8), VIP_STATUS_PROTECTION_ERROR},
            {message((struct memory){own.start, 0}, 8), VIP_STATUS_PROTECTION_ERROR},
            {put(remote, at(own, 2 * MOST_BYTES - 7), 8), VIP_STATUS_PROTECTION_ERROR},
            {describe(VIP_CONTROL_OP_RESERVED), VIP_STATUS_FORMAT_ERROR},
            {describe(0x100), VIP_STATUS_FORMAT_ERROR},
            {describe(VIP_CONTROL_OP_RDMAWRITE), VIP_STATUS_FORMAT_ERROR},
            {level == UNRELIABLE ? get(remote, own, 8) : with_immediate(get(remote, own, 8), 1), VIP_STATUS_FORMAT_ERROR},
        };
        if (is_server)
            post_recv(vi, message(own, 8));
        meet();
        if (is_server) {
            IS(flaw(received(vi)), 0);
        } else {
            post_send(vi, message(own, 8)), post_send(vi, faults[kind].descriptor);
            IS(flaw(sent(vi)), 0);
            IS(flaw(sent(vi)), faults[kind].flaw);
        }
        check_aftermath(vi, -1);
    }
}

enum ban { BOUNDS, DEREGISTERED, REGION_RIGHTS, REGION_TAG, VI_RIGHTS, BANS };
enum use { FIRST, AGAIN, WITH_IMMEDIATE };

/* Forbids a write or a read of fresh memory, and checks what becomes of it. */
static void trespass(enum ban ban, int is_read, enum use use) {
    VIP_VI_HANDLE vi = connected();
    struct memory ours = allocate(4096, 1, 1), theirs = share(ours);
    VIP_MEM_ATTRIBUTES rights = {tag, ban != REGION_RIGHTS || is_read, ban != REGION_RIGHTS || !is_read};
    VIP_VI_ATTRIBUTES attributes = usual();
    if (use == AGAIN && !is_server) {
        IS(flaw(perform(vi, is_read ? get(theirs, own, 8) : put(theirs, own, 8))), 0);
        IS(flaw(perform(vi, get(theirs, own, is_read ? 8 : 0))), 0);
    }
    meet();
    if (ban == REGION_TAG)
        OK(VipCreatePtag(nic, &rights.Ptag));
    OK(VipSetMemAttributes(nic, ours.start, ours.handle, &rights));
    if (ban == DEREGISTERED)
        OK(VipDeregisterMem(nic, ours.start, ours.handle));
    *(is_read ? &attributes.EnableRdmaRead : &attributes.EnableRdmaWrite) = ban != VI_RIGHTS;
    OK(VipSetViAttributes(vi, &attributes));
    if (use == WITH_IMMEDIATE && is_server)
        post_recv(vi, describe(0));
    fill(at(own, 8), 1000, 0), theirs = at(theirs, ban == BOUNDS ? 4096 - 999 : 0);
    meet();

    VIP_DESCRIPTOR *write = put(theirs, at(own, 8), 1000);
    if (is_server && use == WITH_IMMEDIATE)
        IS(received(vi), DONE | VIP_STATUS_OP_REMOTE_RDMA_WRITE | VIP_STATUS_RDMA_PROT_ERROR);
    else if (!is_server && is_read)
        IS(perform(vi, get(theirs, at(own, 8), 1000)), DONE | VIP_STATUS_OP_RDMA_READ | VIP_STATUS_RDMA_PROT_ERROR);
    else if (!is_server)
        send_in_vain(vi, use == WITH_IMMEDIATE ? with_immediate(write, 1) : write, VIP_STATUS_RDMA_PROT_ERROR);
    if (level == UNRELIABLE && ban == VI_RIGHTS) {
        /* A receive shows that the write has been dropped, before the right comes back. */
        if (is_server)
            post_recv(vi, describe(0));
        meet();
        IS(flaw(is_server ? received(vi) : perform(vi, describe(0))), 0);
        attributes = usual();
        OK(VipSetViAttributes(vi, &attributes));
    }
    check_aftermath(vi, use == WITH_IMMEDIATE ? -1 : is_read ? VIP_ERROR_RDMAR_PROT : VIP_ERROR_RDMAW_PROT);
    CHECK(holds(at(own, 8), 1000, 0) && !ours.start[0] && !memcmp(ours.start, ours.start + 1, 4095));
}

static void each_ban(int is_read, enum use use) {
    for (int ban = 0; ban < BANS; ban++)
        trespass(ban, is_read, use);
}

static void refused_writes(void) { each_ban(0, FIRST); }
static void refused_writes_with_immediate_data(void) { each_ban(0, WITH_IMMEDIATE); }
static void revoked_writes(void) { each_ban(0, AGAIN); }
static void refused_reads(void) { each_ban(1, FIRST); }
static void revoked_reads(void) { each_ban(1, AGAIN); }

/* Each side holds grants for both operations, and the one that is refused is not the last that was granted. */
static void the_target_alone_reports_what_was_revoked(void) {
    for (int is_read = 0; is_read < 2; is_read++) {
        VIP_VI_HANDLE vi = connected();
        struct memory ours = allocate(4096, 1, 1), theirs = share(ours);
        IS(flaw(perform(vi, is_read ? get(theirs, own, 8) : put(theirs, own, 8))), 0);
        IS(flaw(perform(vi, is_read ? put(remote, own, 8) : get(remote, own, 8))), 0);
        meet();
        if (is_server)
            OK(VipDeregisterMem(nic, ours.start, ours.handle));
        meet();
        if (!is_server && is_read)
            IS(flaw(perform(vi, get(theirs, own, 8))), VIP_STATUS_RDMA_PROT_ERROR);
        else if (!is_server)
            send_in_vain(vi, put(theirs, own, 8), VIP_STATUS_RDMA_PROT_ERROR);
        check_aftermath(vi, is_read ? VIP_ERROR_RDMAR_PROT : VIP_ERROR_RDMAW_PROT);
    }
}

static void nothing_lands_after_a_fault(void) {
    VIP_VI_HANDLE vi = connected();
    if (!is_server) {
        IS(flaw(perform(vi, put(remote, own, 8))), 0);
        fill(own, 8, 0);
        post_send(vi, describe(0)), post_send(vi, put(remote, own, 8));
        IS(flaw(sent(vi)), VIP_STATUS_REMOTE_DESC_ERROR);
        IS(flaw(sent(vi)), FLUSHED);
    }
    check_aftermath(vi, VIP_ERROR_RECVQ_EMPTY);
    CHECK(!is_server || !own.start[0]);
}

MAIN(CASE(no_receive, ANY_LEVEL), CASE(faulty_receives, ANY_LEVEL), CASE(faulty_sends, ANY_LEVEL),
     CASE(refused_writes, ANY_LEVEL), CASE(refused_writes_with_immediate_data, ANY_LEVEL), CASE(revoked_writes, RELIABLE),
     CASE(refused_reads, RELIABLE), CASE(revoked_reads, RELIABLE), CASE(nothing_lands_after_a_fault, RECEPTION),
     CASE(transfers_past_a_small_limit, ANY_LEVEL), CASE(the_target_alone_reports_what_was_revoked, RELIABLE))
