/* Moving data over rsockets: streams, mapped buffers and datagrams. */
#include "rsocket_rig.h"

enum { STREAM_BYTES = 3 << 20, MOST_AT_ONCE = 200000 };

/* Mostly tiny, so that credits run out, and sometimes larger than any buffer. */
static size_t next_size(unsigned *seed, size_t done) {
    size_t size = 1 + (size_t)rand_r(seed) % (rand_r(seed) % 200 ? 40 : MOST_AT_ONCE);
    return size < STREAM_BYTES - done ? size : STREAM_BYTES - done;
}

static void *write_stream(void *fd) {
    unsigned char data[MOST_AT_ONCE];
    unsigned seed = 1;
    for (size_t done = 0, size; done < STREAM_BYTES; done += size) {
        size = next_size(&seed, done);
        for (size_t i = 0; i < size; i++) data[i] = pattern(done + i);
        CHECK(rwrite(*(int *)fd, data, size) == (ssize_t)size);
    }
    CHECK(rshutdown(*(int *)fd, SHUT_WR) == 0);
    return NULL;
}

static void *read_stream(void *fd) {
    unsigned char data[MOST_AT_ONCE];
    unsigned seed = 2;
    for (size_t done = 0; done < STREAM_BYTES;) {
        size_t size = next_size(&seed, done);
        int flags = (int[]){0, MSG_WAITALL, MSG_PEEK}[rand_r(&seed) % 3];
        ssize_t got = rrecv(*(int *)fd, data, size, flags);
        CHECK(got > 0 && (flags != MSG_WAITALL || got == (ssize_t)size));
        for (ssize_t i = 0; i < got; i++) CHECK(data[i] == pattern(done + i));
        if (flags != MSG_PEEK) done += got;
    }
    CHECK(rread(*(int *)fd, data, 1) == 0);
    return NULL;
}

static void stream_both_ways(struct pair pair) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, i & 1 ? read_stream : write_stream, i & 2 ? &pair.client : &pair.server));
    for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void smallest(int fd) {
    set(fd, SOL_SOCKET, SO_SNDBUF, 1);
    set(fd, SOL_SOCKET, SO_RCVBUF, 2501);
    set(fd, SOL_RDMA, RDMA_SQSIZE, 1);
    set(fd, SOL_RDMA, RDMA_RQSIZE, 1);
    set(fd, SOL_RDMA, RDMA_INLINE, 0);
}

static void four_threads_stream_both_ways(void) { stream_both_ways(make_pair(NULL)); }

static void the_smallest_queues_do_not_stall(void) { stream_both_ways(make_pair(smallest)); }

static void vectors_and_messages(void) {
    struct pair pair = make_pair(NULL);
    char first[3] = "", second[16] = "", control[32];
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cdef", 4}}, in[] = {{NULL, 0}, {first, 2}, {second, 10}};
    struct msghdr message = {.msg_iov = out, .msg_iovlen = 3};
    CHECK(rwritev(pair.client, out, 3) == 6 && rsendmsg(pair.client, &message, 0) == 6);

    struct sockaddr_in source, client = name_of(pair.client);
    message = (struct msghdr){&source, sizeof source, in, 3, control, sizeof control, -1};
    CHECK(rrecvmsg(pair.server, &message, MSG_PEEK | MSG_WAITALL) == 12);
    CHECK(!strcmp(first, "ab") && !strcmp(second, "cdefabcdef"));
    CHECK(message.msg_controllen == 0 && message.msg_flags == 0 && source.sin_port == client.sin_port);
    memset(second, 0, sizeof second);
    CHECK(rreadv(pair.server, in, 3) == 12 && !strcmp(second, "cdefabcdef"));

    CHECK(rwrite(pair.client, "", 0) == 0 && rread(pair.server, first, 0) == 0);
    FAILS(rrecv(pair.server, first, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(rwritev(pair.client, out, -1), EINVAL);
    FAILS(rwrite(pair.client, NULL, 1), EFAULT);
    FAILS(rsend(pair.client, "x", 1, MSG_OOB), EOPNOTSUPP);
    FAILS(rsendto(pair.client, "x", 1, 0, NAME(client)), EISCONN);
}

static void a_full_stream_refuses_and_recovers(void) {
    struct pair pair = make_pair(NULL);
    static char data[1 << 20];
    size_t window = get(pair.server, SOL_SOCKET, SO_RCVBUF), sent = 0;
    while (sent < window) {
        CHECK(events_of(pair.client, POLLOUT, -1) == POLLOUT);
        ssize_t part = rsend(pair.client, data, sizeof data, MSG_DONTWAIT);
        CHECK(part > 0);
        sent += part;
    }
    CHECK(sent == window && events_of(pair.client, POLLOUT, 10) == 0);
    FAILS(rsend(pair.client, data, 1, MSG_DONTWAIT), EAGAIN);
    CHECK(rrecv(pair.server, data, sent, MSG_WAITALL) == (ssize_t)sent);
    CHECK(events_of(pair.client, POLLOUT, -1) == POLLOUT);
    exchange(pair);
}

static void two_mappings(int fd) { set(fd, SOL_RDMA, RDMA_IOMAPSIZE, 2); }

static void mapped_writes_land_before_later_data(void) {
    enum { HALF = 300000 };
    static unsigned char low[HALF], high[HALF], data[2 * HALF];
    struct pair pair = make_pair(two_mappings);
    for (size_t i = 0; i < sizeof data; i++) data[i] = pattern(i);
    CHECK(riomap(pair.server, low, HALF, PROT_WRITE, 0, 100) == 100);
    CHECK(riomap(pair.server, high, HALF, PROT_WRITE, 0, 100 + HALF) == 100 + HALF);
    FAILS(riomap(pair.server, data, 1, PROT_WRITE, 0, 0), ENOMEM);
    FAILS(riomap(pair.server, data, 1, PROT_EXEC, 0, 0), EINVAL);
    CHECK(riomap(pair.server, data, 1, PROT_NONE, 0, -1) == (off_t)data);
    exchange(pair);

    CHECK(riowrite(pair.client, data, sizeof data, 100, 0) == sizeof data);
    exchange(pair);
    CHECK(!memcmp(low, data, HALF) && !memcmp(high, data + HALF, HALF));
    FAILS(riowrite(pair.client, data, 1, 99, 0), EINVAL);
    CHECK(riowrite(pair.client, data, 10, 100 + 2 * HALF - 4, 0) == 4);
    exchange(pair);
    FAILS(riounmap(pair.server, low, HALF - 1), EINVAL);
    CHECK(riounmap(pair.server, low, HALF) == 0 && riounmap(pair.server, high, HALF) == 0);

    /* More mappings than there are credits. */
    for (int i = 0; i < 1000; i++) {
        CHECK(riomap(pair.server, low + i, 1, PROT_WRITE, 0, 7) == 7);
        exchange(pair);
        CHECK(riowrite(pair.client, "\xff", 1, 7, 0) == 1);
        exchange(pair);
        CHECK(low[i] == 0xff && low[i + 1] == data[i + 1] && riounmap(pair.server, low + i, 1) == 0);
    }

    /* The peer does not know that the mapping is gone, and its write breaks the connection. */
    CHECK(riowrite(pair.client, "x", 1, 7, 0) == 1);
    FAILS(rread(pair.client, data, 1), ECONNRESET);
    CHECK(rread(pair.server, data, 1) <= 0 && low[999] == 0xff);
}

static void datagrams_keep_their_bounds_and_sources(void) {
    int one = bound(SOCK_DGRAM), other = rsocket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in name = name_of(one), source;
    unsigned char data[4096], room[4096];
    for (size_t i = 0; i < sizeof data; i++) data[i] = pattern(i);
    FAILS(rsend(other, data, 1, 0), EDESTADDRREQ);
    FAILS(rrecv(one, room, 1, MSG_DONTWAIT), EAGAIN);
    CHECK(rconnect(other, NAME(name)) == 0);

    for (ssize_t size = 0; size <= 2032; size += 8) {
        socklen_t length = sizeof source;
        CHECK(rsend(other, data, size, 0) == size && events_of(one, POLLIN, -1) == POLLIN);
        CHECK(rrecvfrom(one, room, sizeof room, 0, (struct sockaddr *)&source, &length) == size);
        CHECK(source.sin_port == name_of(other).sin_port && source.sin_addr.s_addr == name.sin_addr.s_addr);
        CHECK(rsendto(one, room, size, 0, NAME(source)) == size);
        memset(room, 0, sizeof room);
        CHECK(rread(other, room, sizeof room) == size && !memcmp(room, data, size));
    }
    FAILS(rsend(other, data, 2033, 0), EMSGSIZE);

    struct iovec part = {room, 3};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    say(other, "first");
    say(other, "second");
    CHECK(rrecv(one, room, 1, MSG_PEEK | MSG_TRUNC) == 5);
    CHECK(rrecvmsg(one, &message, 0) == 3 && message.msg_flags == MSG_TRUNC);
    hear(one, "second");
    FAILS(rlisten(one, 1), EOPNOTSUPP);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {
        CASE(four_threads_stream_both_ways),
        CASE(the_smallest_queues_do_not_stall),
        CASE(vectors_and_messages),
        CASE(a_full_stream_refuses_and_recovers),
        CASE(mapped_writes_land_before_later_data),
        CASE(datagrams_keep_their_bounds_and_sources),
    };
    return run_case(cases, sizeof cases / sizeof *cases, argc > 1 ? argv[1] : NULL);
}
