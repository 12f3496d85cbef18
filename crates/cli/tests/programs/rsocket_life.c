/* The life of an rsocket: connecting, options, waiting and every way to end. */
#include "rsocket_rig.h"

static char byte;

static void connects_without_blocking(void) {
    int listener = listening(), client = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in name = name_of(listener), peer;
    socklen_t length = sizeof peer;
    CHECK(rfcntl(listener, F_SETFL, O_NONBLOCK) == 0 && rfcntl(listener, F_GETFL) == O_NONBLOCK);
    FAILS(raccept(listener, NULL, NULL), EAGAIN);
    FAILS(rgetpeername(client, (struct sockaddr *)&peer, &length), ENOTCONN);
    FAILS(rread(client, &byte, 1), ENOTCONN);
    FAILS(rconnect(client, NAME(name)), EINPROGRESS);

    /* The client makes no call until the server has its connection. */
    CHECK(events_of(listener, POLLIN, -1) == POLLIN);
    int server = raccept(listener, (struct sockaddr *)&peer, &length);
    CHECK(server >= 0 && length == sizeof peer && peer.sin_port == name_of(client).sin_port);
    CHECK(events_of(client, POLLOUT, -1) == POLLOUT && get(client, SOL_SOCKET, SO_ERROR) == 0);
    CHECK(rgetpeername(client, (struct sockaddr *)&peer, &length) == 0 && !memcmp(&peer, &name, sizeof name));
    CHECK(name_of(server).sin_port == name.sin_port);
    FAILS(rconnect(client, NAME(name)), EISCONN);
    FAILS(rread(client, &byte, 1), EAGAIN);
    CHECK(rfcntl(client, F_SETFL, 0) == 0);
    exchange((struct pair){client, server});
}

static void is_refused_by_nobody(void) {
    int deaf = bound(SOCK_STREAM), client = rsocket(AF_INET, SOCK_STREAM, 0);
    int hasty = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in name = name_of(deaf);
    FAILS(rconnect(client, NAME(name)), ECONNREFUSED);
    FAILS(rconnect(hasty, NAME(name)), EINPROGRESS);
    CHECK(events_of(hasty, POLLOUT, -1) & POLLERR);
    CHECK(get(hasty, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && get(hasty, SOL_SOCKET, SO_ERROR) == 0);

    CHECK(rlisten(deaf, 1) == 0 && rconnect(client, NAME(name)) == 0);
    exchange((struct pair){client, raccept(deaf, NULL, NULL)});
}

static void speaks_ipv6(void) {
    struct sockaddr_in6 name = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}, peer;
    socklen_t length = sizeof name;
    int listener = rsocket(AF_INET6, SOCK_STREAM, 0), client = rsocket(AF_INET6, SOCK_STREAM, IPPROTO_TCP);
    CHECK(rbind(listener, NAME(name)) == 0 && rlisten(listener, 0) == 0);
    CHECK(rgetsockname(listener, (struct sockaddr *)&name, &length) == 0 && rconnect(client, NAME(name)) == 0);
    exchange((struct pair){client, raccept(listener, (struct sockaddr *)&peer, &length)});
    CHECK(length == sizeof peer && IN6_IS_ADDR_LOOPBACK(&peer.sin6_addr));
}

static void options_and_bad_input(void) {
    FAILS(rsocket(AF_UNIX, SOCK_STREAM, 0), EOPNOTSUPP);
    FAILS(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EOPNOTSUPP);
    FAILS(rread(STDIN_FILENO, &byte, 1), EBADF);
    FAILS(rclose(-1), EBADF);

    int listener = listening(), fd = rsocket(AF_INET, SOCK_STREAM, 0), value = -1;
    struct sockaddr_in name = name_of(listener);
    struct sockaddr_in6 other_family = {.sin6_family = AF_INET6};
    socklen_t length = 0;
    CHECK(rgetsockname(fd, NULL, &length) == 0 && length == sizeof name);
    FAILS(rbind(fd, NAME(name)), EADDRINUSE);
    FAILS(rbind(fd, (struct sockaddr *)&name, sizeof name - 1), EINVAL);
    FAILS(rbind(fd, NAME(other_family)), EAFNOSUPPORT);
    FAILS(raccept(fd, NULL, NULL), EINVAL);
    FAILS(rshutdown(fd, SHUT_RDWR), ENOTCONN);
    FAILS(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &value, sizeof value), EINVAL);
    FAILS(rsetsockopt(fd, SOL_SOCKET, SO_RCVBUF, &value, 1), EINVAL);
    FAILS(rsetsockopt(fd, SOL_SOCKET, SO_PASSCRED, &value, sizeof value), EOPNOTSUPP);
    FAILS(rfcntl(fd, F_GETOWN), EOPNOTSUPP);

    set(listener, SOL_SOCKET, SO_RCVBUF, 10000);
    set(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    set(listener, SOL_RDMA, RDMA_RQSIZE, 100);
    CHECK(rconnect(fd, NAME(name)) == 0);
    int server = raccept(listener, NULL, NULL);
    CHECK(get(server, SOL_SOCKET, SO_RCVBUF) == 20000 && get(server, SOL_RDMA, RDMA_RQSIZE) == 100);
    CHECK(get(server, IPPROTO_TCP, TCP_NODELAY) == 1 && get(fd, IPPROTO_TCP, TCP_NODELAY) == 0);
    CHECK(get(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM);
    value = 32;
    FAILS(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &value, sizeof value), EINVAL);
    exchange((struct pair){fd, server});
}

/* The delay makes it likely that the other thread sleeps by then. Nothing depends on it. */
static void *write_later(void *fd) {
    usleep(20000);
    CHECK(write(*(int *)fd, "x", 1) == 1);
    return NULL;
}

static void *say_later(void *fd) {
    usleep(20000);
    say(*(int *)fd, "x");
    return NULL;
}

static void polls_with_ordinary_descriptors(void) {
    struct pair pair = make_pair(NULL);
    int ends[2];
    pthread_t thread;
    CHECK(pipe(ends) == 0);
    struct pollfd fds[] = {{ends[0], POLLIN, -1}, {-1, POLLIN, -1}, {pair.server, POLLIN, -1}};
    CHECK(rpoll(fds, 3, 10) == 0 && rpoll(NULL, 0, 1) == 0);
    CHECK(!pthread_create(&thread, NULL, write_later, &ends[1]));
    CHECK(rpoll(fds, 3, -1) == 1 && fds[0].revents == POLLIN && !fds[1].revents && !fds[2].revents);
    CHECK(!pthread_join(thread, NULL) && read(ends[0], &byte, 1) == 1);
    CHECK(!pthread_create(&thread, NULL, say_later, &pair.client));
    CHECK(rpoll(fds, 3, -1) == 1 && !fds[0].revents && fds[2].revents == POLLIN);
    CHECK(!pthread_join(thread, NULL));

    fd_set readable, writable;
    FD_ZERO(&readable);
    FD_SET(ends[0], &readable);
    FD_SET(pair.client, &readable);
    writable = readable;
    CHECK(rselect(FD_SETSIZE, &readable, NULL, NULL, &(struct timeval){0, 1000}) == 0);
    CHECK(!FD_ISSET(pair.client, &readable));
    readable = writable;
    FD_SET(pair.server, &readable);
    FD_SET(ends[1], &writable);
    CHECK(rselect(FD_SETSIZE, &readable, &writable, NULL, NULL) == 3 && FD_ISSET(pair.server, &readable));
    CHECK(FD_ISSET(pair.client, &writable) && FD_ISSET(ends[1], &writable));
    CHECK(close(ends[1]) == 0 && events_of(ends[1], POLLIN, -1) == POLLNVAL);
    FAILS(rselect(FD_SETSIZE, NULL, &writable, NULL, NULL), EBADF);
}

static void ignore(int number) { (void)number; }

static void tick(int flags) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = flags}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL) == 0);
}

static void signals_interrupt_or_restart(void) {
    struct pair pair = make_pair(NULL);
    pthread_t thread;
    tick(0);
    FAILS(rread(pair.server, &byte, 1), EINTR);
    tick(SA_RESTART);
    FAILS(rpoll(&(struct pollfd){pair.server, POLLIN, 0}, 1, -1), EINTR);
    CHECK(!pthread_create(&thread, NULL, say_later, &pair.client));
    hear(pair.server, "x");
    CHECK(!pthread_join(thread, NULL));
}

static void *read_the_end(void *fd) {
    CHECK(rread(*(int *)fd, &byte, 1) == 0);
    return NULL;
}

static void shuts_down_by_halves(void) {
    struct pair pair = make_pair(NULL);
    char room[16];
    say(pair.client, "last");
    CHECK(rshutdown(pair.client, SHUT_WR) == 0);
    FAILS(rwrite(pair.client, "x", 1), EPIPE);
    CHECK(rrecv(pair.server, room, sizeof room, MSG_WAITALL) == 4 && rread(pair.server, room, 1) == 0);
    CHECK(events_of(pair.server, POLLIN | POLLRDHUP, 0) == (POLLIN | POLLRDHUP));
    say(pair.server, "reply");
    CHECK(rclose(pair.server) == 0);
    CHECK(events_of(pair.client, 0, -1) == POLLHUP);
    hear(pair.client, "reply");
    read_the_end(&pair.client);

    pthread_t thread;
    pair = make_pair(NULL);
    CHECK(!pthread_create(&thread, NULL, read_the_end, &pair.server));
    usleep(20000);
    CHECK(rshutdown(pair.server, SHUT_RD) == 0 && !pthread_join(thread, NULL));
}

static void closes_while_the_peer_is_not_reading(void) {
    struct pair pair = make_pair(NULL);
    int credits = get(pair.server, SOL_RDMA, RDMA_RQSIZE);
    for (int i = 0; i < credits; i++) say(pair.client, "x");
    CHECK(rclose(pair.client) == 0);
    FAILS(rclose(pair.client), EBADF);
    CHECK(events_of(pair.server, POLLIN | POLLRDHUP, 0) == (POLLIN | POLLRDHUP));
    for (int i = 0; i < credits; i++) hear(pair.server, "x");
    read_the_end(&pair.server);
    FAILS(rwrite(pair.server, "x", 1), ECONNRESET);

    int listener = listening(), unaccepted = connected_to(name_of(listener));
    CHECK(rclose(listener) == 0);
    read_the_end(&unaccepted);
}

/* Connects to a child, which is killed once it has heard a byte. */
static int doomed_peer(void) {
    int listener = listening();
    struct sockaddr_in name = name_of(listener);
    if (fork() == 0) {
        FAILS(raccept(listener, NULL, NULL), EBADF);
        int fd = connected_to(name);
        say(fd, "farewell");
        hear(fd, "x");
        raise(SIGKILL);
    }
    int fd = raccept(listener, NULL, NULL);
    CHECK(events_of(fd, POLLIN, -1) == POLLIN);
    say(fd, "x");
    return fd;
}

static void outlives_a_killed_peer(void) {
    static char data[1 << 20];
    int fd = doomed_peer();
    CHECK(events_of(fd, POLLRDHUP, -1) & POLLRDHUP);
    hear(fd, "farewell");
    CHECK(events_of(fd, 0, 0) & POLLHUP);
    CHECK(rread(fd, data, 1) <= 0 && rread(fd, data, 1) == 0 && rclose(fd) == 0);

    fd = doomed_peer();
    CHECK(rwrite(fd, data, sizeof data) < (ssize_t)sizeof data);
    FAILS(rwrite(fd, data, sizeof data), ECONNRESET);
    CHECK(rclose(fd) == 0);
    for (int status, i = 0; i < 2; i++) CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static int entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void leaves_nothing_behind(void) {
    /* librdmacm keeps its device open, and with it the device's own thread and descriptors. */
    rdma_free_devices(rdma_get_devices(NULL));
    int descriptors = 0, threads = entries("/proc/self/task");
    for (int i = 0; i < 20; i++) {
        if (i == 1) descriptors = entries("/proc/self/fd");
        struct pair pair = make_pair(NULL);
        int datagram = bound(SOCK_DGRAM);
        exchange(pair);
        CHECK(events_of(pair.client, POLLIN, 1) == 0);
        CHECK(rclose(pair.client) == 0 && rclose(datagram) == 0 && rclose(pair.server) == 0);
    }
    CHECK(entries("/proc/self/fd") == descriptors);
    /* The kernel lists a thread for a moment after it was joined. */
    for (int tries = 0; entries("/proc/self/task") != threads; tries++) CHECK(tries < 10000 && usleep(1000) == 0);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {
        CASE(connects_without_blocking),
        CASE(is_refused_by_nobody),
        CASE(speaks_ipv6),
        CASE(options_and_bad_input),
        CASE(polls_with_ordinary_descriptors),
        CASE(signals_interrupt_or_restart),
        CASE(shuts_down_by_halves),
        CASE(closes_while_the_peer_is_not_reading),
        CASE(outlives_a_killed_peer),
        CASE(leaves_nothing_behind),
    };
    return run_case(cases, sizeof cases / sizeof *cases, argc > 1 ? argv[1] : NULL);
}
