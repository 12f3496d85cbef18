/* What the cases of rsockets share. A program runs the case that its argument names, or lists them all. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                                    \
    do {                                                                                                    \
        if (!(condition)) {                                                                                 \
            fprintf(stderr, "%s:%d: not %s (errno: %s)\n", __FILE__, __LINE__, #condition, strerror(errno)); \
            exit(1);                                                                                        \
        }                                                                                                   \
    } while (0)
#define FAILS(call, error) CHECK((ssize_t)(call) == -1 && errno == (error))
#define NAME(address) (struct sockaddr *)&(address), sizeof(address)
#define CASE(function) {#function, function}

struct test_case {
    const char *name;
    void (*run)(void);
};

struct pair {
    int client, server;
};

static inline struct sockaddr_in name_of(int fd) {
    struct sockaddr_in name;
    socklen_t length = sizeof name;
    CHECK(rgetsockname(fd, (struct sockaddr *)&name, &length) == 0 && length == sizeof name);
    return name;
}

/* A socket on a free port of the loopback address. */
static inline int bound(int type) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = rsocket(AF_INET, type, 0);
    CHECK(fd >= 0 && rbind(fd, NAME(name)) == 0);
    return fd;
}

static inline int listening(void) {
    int fd = bound(SOCK_STREAM);
    CHECK(rlisten(fd, 8) == 0);
    return fd;
}

static inline int connected_to(struct sockaddr_in name) {
    int fd = rsocket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && rconnect(fd, NAME(name)) == 0);
    return fd;
}

static inline void set(int fd, int level, int option, int value) {
    CHECK(rsetsockopt(fd, level, option, &value, sizeof value) == 0);
}

static inline int get(int fd, int level, int option) {
    int value = -1;
    socklen_t length = sizeof value;
    CHECK(rgetsockopt(fd, level, option, &value, &length) == 0 && length == sizeof value);
    return value;
}

/* Two connected sockets. `prepare`, if given, sets the options of each. */
static inline struct pair make_pair(void (*prepare)(int)) {
    int listener = listening();
    struct sockaddr_in name = name_of(listener);
    struct pair pair = {.client = rsocket(AF_INET, SOCK_STREAM, 0)};
    if (prepare) {
        prepare(listener);
        prepare(pair.client);
    }
    CHECK(rconnect(pair.client, NAME(name)) == 0);
    CHECK((pair.server = raccept(listener, NULL, NULL)) >= 0 && rclose(listener) == 0);
    return pair;
}

static inline int events_of(int fd, short wanted, int timeout) {
    struct pollfd entry = {.fd = fd, .events = wanted};
    int count = rpoll(&entry, 1, timeout);
    CHECK(count == (entry.revents != 0));
    return entry.revents;
}

static inline void say(int fd, const char *text) {
    CHECK(rwrite(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

static inline void hear(int fd, const char *text) {
    char heard[64] = "";
    CHECK(rrecv(fd, heard, strlen(text), MSG_WAITALL) == (ssize_t)strlen(text) && !strcmp(heard, text));
}

static inline void exchange(struct pair pair) {
    say(pair.client, "ping");
    hear(pair.server, "ping");
    say(pair.server, "pong");
    hear(pair.client, "pong");
}

/* Byte `index` of a stream. Its period is no multiple of any buffer's size. */
static inline unsigned char pattern(size_t index) { return (unsigned char)(index % 251 + index / 65521); }

static inline int run_case(const struct test_case *cases, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (!name) {
            puts(cases[i].name);
        } else if (!strcmp(name, cases[i].name)) {
            cases[i].run();
            return 0;
        }
    }
    return name != NULL;
}
