/* Connecting, disconnecting, and the states of a VI. */
#include "rig.h"

static void greet(VIP_VI_HANDLE vi) {
    post_recv(vi, message(own, 8));
    meet();
    IS(perform(vi, message(at(own, 8), 8)), DONE);
    IS(received(vi), DONE | VIP_STATUS_OP_RECEIVE);
}

static void client_and_server_learn_of_each_other(void) {
    VIP_VI_ATTRIBUTES ours = usual(), theirs;
    ours.EnableRdmaWrite = is_server;
    VIP_VI_HANDLE vi = create(ours, NULL, NULL);
    if (is_server) {
        union address from = {0};
        VIP_CONN_HANDLE request;
        OK(VipConnectWait(nic, ADDRESS("sixteen letters!"), PATIENCE, &from.net, &theirs, &request));
        CHECK(!memcmp(&from, ADDRESS("client"), sizeof from));
        OK(VipConnectAccept(request, vi));
        INVALID(VipConnectReject(request));
    } else {
        OK(call(vi, "sixteen letters!", &theirs));
    }
    CHECK(theirs.ReliabilityLevel == level && theirs.MaxTransferSize == MOST_BYTES && theirs.EnableRdmaWrite == !is_server);
    IS(state_of(vi), VIP_STATE_CONNECTED);
    IS(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("b"), 1, &theirs), VIP_INVALID_STATE);
    IS(VipDestroyVi(vi), VIP_INVALID_STATE);
    ours.MaxTransferSize--;
    IS(VipSetViAttributes(vi, &ours), VIP_INVALID_STATE);
    greet(vi);
}

static void nobody_matches(void) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    VIP_VI_ATTRIBUTES theirs;
    VIP_NET_ADDRESS *short_host = ADDRESS("server");
    short_host->HostAddressLen = 4;
    INVALID(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("server"), 0, &theirs));
    INVALID(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("seventeen letters"), 1, &theirs));
    INVALID(VipConnectRequest(vi, ADDRESS("a"), short_host, 1, &theirs));
    IS(VipConnectWait(nic, ADDRESS("lonely"), 10, ADDRESS(""), &theirs, &(VIP_CONN_HANDLE){0}), VIP_TIMEOUT);
    meet();
    if (!is_server) {
        /* The second has the same hash as the server's, and so the same ports. */
        IS(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("plumles"), PATIENCE, &theirs), VIP_NO_MATCH);
        for (int i = 0; i < 20; i++, usleep(10000))
            IS(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("buckeroo"), PATIENCE, &theirs), VIP_NO_MATCH);
        /* The device is on loopback alone, so nothing is sent. */
        short_host->HostAddressLen = 6, memcpy((char *)short_host + 4, (char[]){192, 0, 2, 1}, 4);
        IS(VipConnectRequest(vi, ADDRESS("a"), short_host, PATIENCE, &theirs), VIP_NOT_REACHABLE);
        IS(VipConnectPeerRequest(vi, ADDRESS("z"), ADDRESS("plumless"), 50), VIP_SUCCESS);
        IS(VipConnectPeerWait(vi, &theirs), VIP_TIMEOUT);
        IS(state_of(vi), VIP_STATE_IDLE);
        OK(call(vi, "plumless", &theirs));
    } else {
        OK(VipConnectAccept(await_client("plumless"), vi));
    }
    greet(vi);
}

static void unequal_attributes_and_rejection(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    VIP_VI_HANDLE vi = create(attributes, NULL, NULL);
    if (!is_server) {
        IS(call(vi, "first", &attributes), VIP_REJECT);
        IS(state_of(vi), VIP_STATE_IDLE);
        OK(call(vi, "second", &attributes));
    } else {
        OK(VipConnectReject(await_client("first")));
        VIP_CONN_HANDLE request = await_client("second");
        attributes.MaxTransferSize--;
        IS(VipConnectAccept(request, create(attributes, NULL, NULL)), VIP_INVALID_MTU);
        attributes = usual(), attributes.ReliabilityLevel = RECEPTION;
        IS(VipConnectAccept(request, create(attributes, NULL, NULL)), VIP_INVALID_RELIABILITY_LEVEL);
        OK(VipConnectAccept(request, vi));
    }
    greet(vi);
}

/* The client has given up, and asks again with a newer VI, before the server answers. */
static void a_stale_request_connects_nothing(void) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    VIP_VI_ATTRIBUTES theirs;
    if (is_server) {
        VIP_CONN_HANDLE stale = await_client("slow");
        meet(), meet();
        VIP_CONN_HANDLE fresh = await_client("slow");
        IS(VipConnectAccept(stale, vi), VIP_TIMEOUT);
        IS(state_of(vi), VIP_STATE_IDLE);
        INVALID(VipConnectAccept(stale, vi));
        OK(VipConnectAccept(fresh, vi));
    } else {
        int timed_out = 0;
        UNTIL((timed_out |= VipConnectRequest(vi, ADDRESS("a"), ADDRESS("slow"), 300, &theirs) == VIP_TIMEOUT) &&
              recv(other_end, (char[1]){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 1);
        meet();
        OK(VipDestroyVi(vi));
        meet();
        OK(call(vi = create(usual(), NULL, NULL), "slow", &theirs));
    }
    greet(vi);
}

static void meet_as_peers(const char *first, const char *second, int server_leads) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    VIP_VI_ATTRIBUTES theirs;
    const char *ours = is_server ? first : second, *other = is_server ? second : first;
    IS(VipConnectPeerDone(vi, &theirs), VIP_INVALID_STATE);
    if (is_server != server_leads)
        meet();
    OK(VipConnectPeerRequest(vi, ADDRESS(ours), ADDRESS(other), PATIENCE));
    if (is_server == server_leads) {
        IS(VipConnectPeerDone(vi, &theirs), VIP_NOT_DONE);
        IS(state_of(vi), VIP_STATE_CONNECT_PENDING);
        meet();
        UNTIL(VipConnectPeerDone(vi, &theirs) == VIP_SUCCESS);
    } else {
        OK(VipConnectPeerWait(vi, &theirs));
    }
    IS(theirs.ReliabilityLevel, level);
    greet(vi);
}

static void peers_meet_in_either_order(void) {
    meet_as_peers("a", "b", 1), meet_as_peers("c", "d", 0), meet_as_peers("same", "same", 1);
}

static void peers_disagree_or_give_up(void) {
    VIP_VI_ATTRIBUTES attributes = usual();
    attributes.MaxTransferSize -= is_server;
    VIP_VI_HANDLE vi = create(attributes, NULL, NULL);
    OK(VipConnectPeerRequest(vi, ADDRESS("same"), ADDRESS("same"), PATIENCE));
    IS(VipConnectPeerWait(vi, &attributes), VIP_INVALID_MTU);
    OK(VipConnectPeerRequest(vi, ADDRESS(is_server ? "a" : "b"), ADDRESS("nobody"), VIP_INFINITE));
    OK(VipDisconnect(vi));
    IS(state_of(vi), VIP_STATE_IDLE);
    IS(VipConnectPeerDone(vi, &attributes), VIP_INVALID_STATE);
    attributes = usual();
    OK(VipSetViAttributes(vi, &attributes));
    greet(join(vi));
}

static void check_lost(VIP_VI_HANDLE vi) {
    IS(received(vi), DONE | VIP_STATUS_OP_RECEIVE | FLUSHED);
    UNTIL(errors[VIP_ERROR_CONN_LOST]);
    CHECK(last_error.ViHandle == vi && last_error.ResourceCode == VIP_RESOURCE_VI);
    IS(state_of(vi), VIP_STATE_ERROR);
    post_recv(vi, message(own, 8));
    IS(received(vi), DONE | VIP_STATUS_OP_RECEIVE | FLUSHED);
    IS(perform(vi, message(own, 8)), DONE | FLUSHED);
    IS(VipConnectRequest(vi, ADDRESS("a"), ADDRESS("b"), 1, &(VIP_VI_ATTRIBUTES){0}), VIP_INVALID_STATE);
    OK(VipDisconnect(vi));
    IS(state_of(vi), VIP_STATE_IDLE);
}

static void a_last_message_arrives_and_the_vi_is_used_again(void) {
    VIP_VI_HANDLE vi = create(usual(), NULL, NULL);
    post_recv(vi, message(own, MOST_BYTES)), post_recv(vi, message(own, 8));
    join(vi);
    if (is_server) {
        IS(received(vi), DONE | VIP_STATUS_OP_RECEIVE);
        CHECK(holds(own, 100000, 0));
        check_lost(vi);
    } else {
        fill(own, 100000, 0);
        IS(perform(vi, message(own, 100000)), DONE);
        OK(VipDisconnect(vi));
        IS(received(vi) & received(vi), DONE | VIP_STATUS_OP_RECEIVE | FLUSHED);
    }
    greet(join(vi));
    IS(errors[VIP_ERROR_CONN_LOST], is_server);
}

static void a_killed_peer_is_a_lost_connection(void) {
    VIP_VI_HANDLE vi = connected();
    greet(vi), meet();
    if (!is_server)
        pause();
    post_recv(vi, message(own, 8));
    /* Neither can finish, since a stopped process grants nothing. An unreliable write would not ask. */
    kill(client, SIGSTOP), waitpid(client, NULL, WUNTRACED);
    if (level != UNRELIABLE)
        post_send(vi, put(remote, own, 8)), post_send(vi, message(own, 8));
    kill(client, SIGKILL), waitpid(client, NULL, 0);
    client = 0, other_end = -1;
    if (level != UNRELIABLE) {
        CHECK(sent(vi) & (FLUSHED | VIP_STATUS_TRANSPORT_ERROR));
        IS(sent(vi), DONE | FLUSHED);
    }
    check_lost(vi);
}

/* As a child does that leaves through the program's exit handlers. */
static void a_forked_child_disturbs_nothing(void) {
    VIP_VI_HANDLE vi = connected();
    int status;
    pid_t child = fork();
    if (!child) {
        INVALID(VipPostSend(vi, describe(0), pool.handle));
        INVALID(VipDisconnect(vi));
        INVALID(VipCloseNic(nic));
        OK(VipOpenNic("VINIC", &nic));
        OK(VipCloseNic(nic));
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    greet(vi), greet(connected());
}

MAIN(CASE(client_and_server_learn_of_each_other, ANY_LEVEL), CASE(nobody_matches, DELIVERY),
     CASE(unequal_attributes_and_rejection, DELIVERY), CASE(a_stale_request_connects_nothing, DELIVERY),
     CASE(peers_meet_in_either_order, ANY_LEVEL), CASE(peers_disagree_or_give_up, DELIVERY),
     CASE(a_last_message_arrives_and_the_vi_is_used_again, ANY_LEVEL), CASE(a_killed_peer_is_a_lost_connection, ANY_LEVEL),
     CASE(a_forked_child_disturbs_nothing, DELIVERY))
