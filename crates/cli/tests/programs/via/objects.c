/* The header's layouts, and the calls that need no connection. */
#include "rig.h"

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #type "." #field)
#define SIZE(type, bytes) _Static_assert(sizeof(type) == bytes, #type)

SIZE(VIP_DESCRIPTOR, 64); AT(VIP_DESCRIPTOR, CS, 0); AT(VIP_DESCRIPTOR, DS[0], 32); AT(VIP_DESCRIPTOR, DS[1], 48);
AT(VIP_CONTROL_SEGMENT, Next, 0); AT(VIP_CONTROL_SEGMENT, NextHandle, 8); AT(VIP_CONTROL_SEGMENT, SegCount, 12);
AT(VIP_CONTROL_SEGMENT, Control, 14); AT(VIP_CONTROL_SEGMENT, Reserved, 16); AT(VIP_CONTROL_SEGMENT, ImmediateData, 20);
AT(VIP_CONTROL_SEGMENT, Length, 24); AT(VIP_CONTROL_SEGMENT, Status, 28);
AT(VIP_DATA_SEGMENT, Data, 0); AT(VIP_DATA_SEGMENT, Handle, 8); AT(VIP_DATA_SEGMENT, Length, 12);
AT(VIP_ADDRESS_SEGMENT, Data, 0); AT(VIP_ADDRESS_SEGMENT, Handle, 8); AT(VIP_ADDRESS_SEGMENT, Reserved, 12);
AT(VIP_NET_ADDRESS, DiscriminatorLen, 2); AT(VIP_NET_ADDRESS, HostAddress, 4);
SIZE(VIP_VI_ATTRIBUTES, 40); AT(VIP_VI_ATTRIBUTES, MaxTransferSize, 8); AT(VIP_VI_ATTRIBUTES, QoS, 16);
AT(VIP_VI_ATTRIBUTES, Ptag, 24); AT(VIP_VI_ATTRIBUTES, EnableRdmaWrite, 32); AT(VIP_VI_ATTRIBUTES, EnableRdmaRead, 36);
SIZE(VIP_MEM_ATTRIBUTES, 16); AT(VIP_MEM_ATTRIBUTES, EnableRdmaWrite, 8); AT(VIP_MEM_ATTRIBUTES, EnableRdmaRead, 12);
SIZE(VIP_NIC_ATTRIBUTES, 200); AT(VIP_NIC_ATTRIBUTES, NicAddressLen, 80); AT(VIP_NIC_ATTRIBUTES, LocalNicAddress, 88);
AT(VIP_NIC_ATTRIBUTES, MaxDiscriminatorLen, 100); AT(VIP_NIC_ATTRIBUTES, MaxRegisterBytes, 104);
AT(VIP_NIC_ATTRIBUTES, MaxTransferSize, 168); AT(VIP_NIC_ATTRIBUTES, RDMAReadSupport, 194);
SIZE(VIP_ERROR_DESCRIPTOR, 48); AT(VIP_ERROR_DESCRIPTOR, OpCode, 32); AT(VIP_ERROR_DESCRIPTOR, ErrorCode, 44);
SIZE(VIP_AUTODISCOVERY_LIST, 24);

static void nic_and_its_names(void) {
    VIP_NIC_HANDLE other;
    VIP_AUTODISCOVERY_LIST list;
    const char *good[] = {"/dev/clanvi0", "/dev/via_lo", "VINIC0", " vinic\r\n", "ghost0"};
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        OK(VipOpenNic(good[i], &other));
        CHECK(other != nic);
        OK(VipCloseNic(other));
        INVALID(VipCloseNic(other));
    }
    INVALID(VipOpenNic("VINIC1", &other));
    INVALID(VipOpenNic("eth0", &other));
    INVALID(VipOpenNic(NULL, &other));
    INVALID(VipOpenNic("VINIC", NULL));
    CHECK(!strcmp(limits.Name, "ghost0") && limits.ThreadSafe && limits.NicAddressLen == 6);
    CHECK(limits.MaxTransferSize == 0xffffff && limits.MaxSegmentsPerDesc == 252 && limits.MaxDiscriminatorLen == 16);
    CHECK(limits.ReliabilityLevelSupport == ANY_LEVEL && limits.RDMAReadSupport == RELIABLE);
    OK(VipQuerySystemManagementInfo(nic, VIP_SMI_AUTODISCOVERY, &list));
    CHECK(list.NumAdAddrs == 1 && !memcmp(list.ADAddrArray[0], ADDRESS(""), 10));
    INVALID(VipQuerySystemManagementInfo(nic, 2, &list));
}

static void name_service(void) {
    union address address = {0};
    char name[300] = "", own_name[300];
    VIP_ULONG length = sizeof name;
    gethostname(own_name, sizeof own_name);
    IS(VipNSGetHostByName(nic, own_name, &address.net, 0), VIP_ERROR_NAMESERVICE);
    OK(VipNSInit(nic, NULL));
    OK(VipNSGetHostByName(nic, own_name, &address.net, 0));
    CHECK(!memcmp(&address, ADDRESS(""), 10));
    IS(VipNSGetHostByName(nic, own_name, &address.net, 1), VIP_ERROR_NAMESERVICE);
    OK(VipNSGetHostByAddr(nic, &address.net, name, &length));
    CHECK(!strcmp(name, own_name) && length == strlen(name));

    address.net.DiscriminatorLen = 3, length = 9;
    OK(VipNSGetHostByName(nic, "127.0.0.9", &address.net, 0));
    IS(address.net.DiscriminatorLen, 3);
    INVALID(VipNSGetHostByAddr(nic, &address.net, name, &length));
    IS(length, 10);
    OK(VipNSGetHostByAddr(nic, &address.net, name, &length));
    CHECK(!strcmp(name, "127.0.0.9"));
    /* Too long to be a name, so no name server is asked. */
    IS(VipNSGetHostByName(nic, memset(name, 'x', sizeof name - 1), &address.net, 0), VIP_ERROR_NAMESERVICE);
    OK(VipNSShutdown(nic));
    IS(VipNSShutdown(nic), VIP_ERROR_NAMESERVICE);
}

static void ignore_descriptor(VIP_PVOID context, VIP_NIC_HANDLE its_nic, VIP_VI_HANDLE vi, VIP_DESCRIPTOR *descriptor) {
    CHECK(!"a cancelled handler is called" && context && its_nic && vi && descriptor);
}

static void ignore_entry(VIP_PVOID context, VIP_NIC_HANDLE its_nic, VIP_VI_HANDLE vi, VIP_BOOLEAN is_recv) {
    ignore_descriptor(context, its_nic, vi, is_recv ? describe(0) : NULL);
}

/* Every call that takes a handle of each type, given `bad` in its place. */
static void refuse_as_nic(void *bad) {
    VIP_MEM_ATTRIBUTES memory = {tag, 0, 0};
    VIP_VI_ATTRIBUTES attributes = usual();
    void *handle;
    INVALID(VipCloseNic(bad)); INVALID(VipQueryNic(bad, &limits)); INVALID(VipErrorCallback(bad, NULL, NULL));
    INVALID(VipQuerySystemManagementInfo(bad, VIP_SMI_AUTODISCOVERY, &(VIP_AUTODISCOVERY_LIST){0}));
    INVALID(VipCreateVi(bad, &attributes, NULL, NULL, &handle)); INVALID(VipCreateCQ(bad, 1, &handle));
    INVALID(VipConnectWait(bad, ADDRESS("a"), 0, ADDRESS(""), &attributes, &handle));
    INVALID(VipCreatePtag(bad, &handle)); INVALID(VipDestroyPtag(bad, tag));
    INVALID(VipRegisterMem(bad, own.start, 1, &memory, &(VIP_MEM_HANDLE){0}));
    INVALID(VipDeregisterMem(bad, own.start, own.handle)); INVALID(VipQueryMem(bad, own.start, own.handle, &memory));
    INVALID(VipSetMemAttributes(bad, own.start, own.handle, &memory));
    INVALID(VipNSInit(bad, NULL)); INVALID(VipNSShutdown(bad)); INVALID(VipNSGetHostByName(bad, "localhost", ADDRESS(""), 0));
    INVALID(VipNSGetHostByAddr(bad, ADDRESS(""), (char[99]){0}, &(VIP_ULONG){99}));
}

static void refuse_as_vi(void *bad) {
    VIP_VI_ATTRIBUTES attributes = usual();
    VIP_DESCRIPTOR *descriptor = describe(0);
    INVALID(VipDestroyVi(bad)); INVALID(VipSetViAttributes(bad, &attributes)); INVALID(VipDisconnect(bad));
    INVALID(VipQueryVi(bad, NULL, NULL, NULL, NULL));
    INVALID(VipConnectRequest(bad, ADDRESS("a"), ADDRESS("b"), 1, &attributes));
    INVALID(VipConnectPeerRequest(bad, ADDRESS("a"), ADDRESS("b"), 1));
    INVALID(VipConnectPeerDone(bad, &attributes)); INVALID(VipConnectPeerWait(bad, &attributes));
    INVALID(VipPostSend(bad, descriptor, pool.handle)); INVALID(VipPostRecv(bad, descriptor, pool.handle));
    INVALID(VipSendDone(bad, &descriptor)); INVALID(VipRecvDone(bad, &descriptor));
    INVALID(VipSendWait(bad, 1, &descriptor)); INVALID(VipRecvWait(bad, 1, &descriptor));
    INVALID(VipSendNotify(bad, NULL, ignore_descriptor)); INVALID(VipRecvNotify(bad, NULL, ignore_descriptor));
}

static void refuse_as_cq(void *bad) {
    VIP_VI_HANDLE vi;
    VIP_BOOLEAN is_recv;
    INVALID(VipDestroyCQ(bad)); INVALID(VipResizeCQ(bad, 1)); INVALID(VipCQNotify(bad, NULL, ignore_entry));
    INVALID(VipCQDone(bad, &vi, &is_recv)); INVALID(VipCQWait(bad, 1, &vi, &is_recv));
}

static void refuse_as_anything(void *bad) {
    refuse_as_nic(bad), refuse_as_vi(bad), refuse_as_cq(bad);
    INVALID(VipDestroyPtag(nic, bad));
    INVALID(VipConnectReject(bad));
    INVALID(VipConnectAccept(bad, create(usual(), NULL, NULL)));
}

static void bad_handles(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    void *vi = create(attributes, NULL, NULL), *cq, *gone, *other_nic, *other_cq, *other_tag, *other_vi;
    OK(VipCreateCQ(nic, 1, &cq));
    refuse_as_anything(NULL), refuse_as_anything(&vi), refuse_as_anything((void *)-1);
    refuse_as_nic(vi), refuse_as_vi(cq), refuse_as_cq(tag), refuse_as_vi(nic);

    OK(VipDestroyVi(vi)); OK(VipDestroyCQ(cq)); OK(VipCreatePtag(nic, &gone)); OK(VipDestroyPtag(nic, gone));
    for (int i = 0; i < 600; i++)
        OK(VipDestroyVi(create(attributes, NULL, NULL)));
    refuse_as_anything(vi), refuse_as_anything(cq), refuse_as_anything(gone);

    OK(VipOpenNic("VINIC", &other_nic)); OK(VipCreateCQ(other_nic, 1, &other_cq)); OK(VipCreatePtag(other_nic, &other_tag));
    INVALID(VipCreateVi(nic, &attributes, other_cq, NULL, &vi));
    INVALID(VipDestroyPtag(nic, other_tag));
    INVALID(VipDeregisterMem(other_nic, own.start, own.handle));
    IS(VipCreateVi(other_nic, &attributes, NULL, NULL, &vi), VIP_INVALID_PTAG);
    attributes.Ptag = other_tag;
    OK(VipCreateVi(other_nic, &attributes, other_cq, NULL, &other_vi));
    OK(VipCloseNic(other_nic));
    OK(VipOpenNic("VINIC", &gone));
    refuse_as_anything(other_nic), refuse_as_anything(other_vi), refuse_as_anything(other_cq);
    OK(VipCloseNic(gone));
}

static void dependants(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    VIP_CQ_HANDLE cq;
    VIP_DESCRIPTOR *descriptor;
    OK(VipCreateCQ(nic, 4, &cq)); OK(VipCreatePtag(nic, &attributes.Ptag));
    VIP_VI_HANDLE vi = create(attributes, cq, cq);
    struct memory memory = register_at(pool.start, 4096, attributes.Ptag, 0, 0);
    IS(VipDestroyCQ(cq), VIP_ERROR_RESOURCE);
    OK(VipPostRecv(vi, describe(0), memory.handle));
    IS(VipDestroyVi(vi), VIP_INVALID_STATE);
    OK(VipDisconnect(vi));
    IS(VipDestroyVi(vi), VIP_INVALID_STATE);
    IS(VipRecvDone(vi, &descriptor), VIP_DESCRIPTOR_ERROR);
    IS(descriptor->CS.Status, DONE | VIP_STATUS_OP_RECEIVE | FLUSHED);
    OK(VipDeregisterMem(nic, memory.start, memory.handle));
    IS(VipDestroyPtag(nic, attributes.Ptag), VIP_ERROR_RESOURCE);
    OK(VipDestroyVi(vi));
    IS(VipCQDone(cq, &vi, &(VIP_BOOLEAN){0}), VIP_NOT_DONE);
    OK(VipCQNotify(cq, NULL, ignore_entry));
    OK(VipDestroyCQ(cq));
    OK(VipDestroyPtag(nic, attributes.Ptag));
    IS(VipDestroyPtag(nic, tag), VIP_ERROR_RESOURCE);
}

static void attributes(void) {
    VIP_VI_ATTRIBUTES wanted, found;
    VIP_MEM_ATTRIBUTES memory = {NULL, 0, 0};
    VIP_BOOLEAN no_sends, no_receives;
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
#define REFUSED(change, code) wanted = usual(), wanted.change; IS(VipCreateVi(nic, &wanted, NULL, NULL, &vi), code); IS(VipSetViAttributes(vi, &wanted), code)
    REFUSED(ReliabilityLevel = 3, VIP_INVALID_RELIABILITY_LEVEL);
    REFUSED(ReliabilityLevel = UNRELIABLE, VIP_INVALID_RDMAREAD);
    REFUSED(MaxTransferSize = limits.MaxTransferSize + 1, VIP_INVALID_MTU);
    REFUSED(QoS = &vi, VIP_INVALID_QOS);
    REFUSED(Ptag = vi, VIP_INVALID_PTAG);
    wanted = (VIP_VI_ATTRIBUTES){RECEPTION, 100, NULL, tag, 0, 1};
    OK(VipSetViAttributes(vi, &wanted));
    post_recv(vi, describe(0));
    OK(VipQueryVi(vi, NULL, &found, &no_sends, &no_receives));
    CHECK(found.ReliabilityLevel == RECEPTION && found.MaxTransferSize == 100 && found.Ptag == tag);
    CHECK(!found.EnableRdmaWrite && found.EnableRdmaRead && no_sends && !no_receives);

    IS(VipRegisterMem(nic, own.start, 1, &memory, &(VIP_MEM_HANDLE){0}), VIP_INVALID_PTAG);
    OK(VipCreatePtag(nic, &memory.Ptag));
    INVALID(VipRegisterMem(nic, NULL, 1, &memory, &(VIP_MEM_HANDLE){0}));
    INVALID(VipRegisterMem(nic, own.start, 0, &memory, &(VIP_MEM_HANDLE){0}));
    memory.EnableRdmaRead = 1;
    OK(VipSetMemAttributes(nic, own.start, own.handle, &memory));
    VIP_MEM_ATTRIBUTES now;
    OK(VipQueryMem(nic, own.start, own.handle, &now));
    CHECK(now.Ptag == memory.Ptag && !now.EnableRdmaWrite && now.EnableRdmaRead);
    INVALID(VipDeregisterMem(nic, own.start + 1, own.handle));
    OK(VipDeregisterMem(nic, own.start, own.handle));
    INVALID(VipQueryMem(nic, own.start, own.handle, &now));
    OK(VipDestroyPtag(nic, memory.Ptag));
}

static void bad_posts(void) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    VIP_DESCRIPTOR *descriptor = describe(0), *crooked = (VIP_DESCRIPTOR *)(pool.start + 32), unregistered;
    IS(VipSendDone(vi, &crooked), VIP_DESCRIPTOR_ERROR);
    IS(crooked, NULL);
    INVALID(VipPostSend(vi, NULL, pool.handle));
    INVALID(VipPostSend(vi, &unregistered, pool.handle));
    INVALID(VipPostRecv(vi, descriptor, 0));
    VIP_PROTECTION_HANDLE other_tag;
    OK(VipCreatePtag(nic, &other_tag));
    INVALID(VipPostRecv(vi, descriptor, register_at(descriptor, 64, other_tag, 0, 0).handle));
    INVALID(VipPostRecv(vi, descriptor, register_at(descriptor, 31, tag, 0, 0).handle));
    INVALID(VipPostRecv(vi, crooked = (VIP_DESCRIPTOR *)(pool.start + 32), pool.handle));
    UNTIL(errors[VIP_ERROR_POST_DESC] == 6);
    CHECK(last_error.ResourceCode == VIP_RESOURCE_DESCRIPTOR && last_error.ViHandle == vi && last_error.DescriptorPtr == crooked);
    IS(perform(vi, put(remote, own, 1)), DONE | VIP_STATUS_OP_RDMA_WRITE | FLUSHED);

    for (VIP_ULONG i = 0; i < limits.MaxDescriptorsPerQueue; i++)
        post_recv(vi, descriptor);
    IS(VipPostRecv(vi, descriptor, pool.handle), VIP_ERROR_RESOURCE);
    UNTIL(errors[VIP_ERROR_VI_OVERRUN]);
    IS(VipRecvDone(vi, &descriptor), VIP_NOT_DONE);
    IS(VipRecvWait(vi, 0, &descriptor), VIP_TIMEOUT);
    IS(VipRecvWait(vi, 5, &descriptor), VIP_TIMEOUT);

    vi = create(usual(), NULL, NULL);
    post_recv(vi, describe(0));
    OK(VipDeregisterMem(nic, pool.start, pool.handle));
    OK(VipDisconnect(vi));
    UNTIL(errors[VIP_ERROR_COMP_PROT]);
}

static void completion_queue_limits(void) {
    VIP_CQ_HANDLE cq;
    VIP_DESCRIPTOR *descriptor;
    INVALID(VipCreateCQ(nic, 0, &cq));
    IS(VipCreateCQ(nic, limits.MaxCQEntries + 1, &cq), VIP_ERROR_RESOURCE);
    OK(VipCreateCQ(nic, 2, &cq));
    VIP_VI_HANDLE vi = create(usual(), cq, NULL);
    IS(VipSendWait(vi, 0, &descriptor), VIP_ERROR_RESOURCE);
    IS(VipSendNotify(vi, NULL, ignore_descriptor), VIP_ERROR_RESOURCE);
    IS(VipCQWait(cq, 5, &vi, &(VIP_BOOLEAN){0}), VIP_TIMEOUT);
    for (int i = 0; i < 3; i++)
        post_send(vi, describe(0));
    UNTIL(errors[VIP_ERROR_VI_OVERRUN]);
    CHECK(last_error.ResourceCode == VIP_RESOURCE_CQ && last_error.CQHandle == cq);
    IS(VipResizeCQ(cq, 1), VIP_ERROR_RESOURCE);
    OK(VipResizeCQ(cq, 3));
    post_send(vi, describe(0));
    for (int i = 0; i < 4; i++)
        IS(VipCQDone(cq, &vi, &(VIP_BOOLEAN){0}), i < 3 ? VIP_SUCCESS : VIP_NOT_DONE);
}

static void *wait_for_entry(void *cq) { return (void *)VipCQWait(cq, VIP_INFINITE, &(VIP_VI_HANDLE){0}, &(VIP_BOOLEAN){0}); }

static void *wait_for_client(void *its_nic) {
    return (void *)VipConnectWait(its_nic, ADDRESS("nobody"), 0xffffffff, ADDRESS(""), &(VIP_VI_ATTRIBUTES){0}, &(VIP_CONN_HANDLE){0});
}

static void closing_ends_everything(void) {
    VIP_NIC_HANDLE first = nic;
    VIP_CQ_HANDLE cq;
    pthread_t waiters[2];
    int threads = count_entries("/proc/self/task"), descriptors = count_entries("/proc/self/fd");
    OK(VipOpenNic("VINIC", &nic));
    OK(VipCreateCQ(nic, 1, &cq)); OK(VipCreatePtag(nic, &tag));
    OK(VipConnectPeerRequest(create(usual(), cq, cq), ADDRESS(is_server ? "s" : "c"), ADDRESS("x"), VIP_INFINITE));
    pthread_create(&waiters[0], NULL, wait_for_entry, cq);
    pthread_create(&waiters[1], NULL, wait_for_client, nic);
    IS(VipCQWait(cq, 50, &(VIP_VI_HANDLE){0}, &(VIP_BOOLEAN){0}), VIP_TIMEOUT);
    OK(VipCloseNic(nic));
    for (int i = 0; i < 2; i++) {
        void *outcome;
        pthread_join(waiters[i], &outcome);
        INVALID(outcome);
    }
    UNTIL(count_entries("/proc/self/task") == threads && count_entries("/proc/self/fd") <= descriptors);
    nic = first;
}

MAIN(CASE(nic_and_its_names, DELIVERY), CASE(name_service, DELIVERY), CASE(bad_handles, DELIVERY), CASE(dependants, DELIVERY),
     CASE(attributes, DELIVERY), CASE(bad_posts, DELIVERY), CASE(completion_queue_limits, DELIVERY),
     CASE(closing_ends_everything, DELIVERY))
