/* What this machine allows a same-host link at best, between the first two CPUs that it may use.
 *   floor line              one-way latency of a cache line, in microseconds
 *   floor wake              time to wake a thread whose core is busy spinning, in microseconds
 *   floor copy BYTES COUNT  mean bandwidth of COUNT copies between the same two buffers, in MiB/s
 *   floor udp-ping          one-way latency of 8 bytes between UDP sockets that are polled, in microseconds
 *   floor tcp-ping          the same between TCP sockets
 *   floor udp-stream COUNT  the rate at which COUNT datagrams of 4 KiB arrive, sent and received in batches, in MiB/s
 * The result is a JSON object. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "median.h"

enum { MAX_SAMPLES = 1 << 18, ROUND_TRIPS = 100, DATAGRAM = 4096, BURST = 32 };
static const double SAMPLING_SECONDS = 0.1;

static struct {
    _Alignas(128) atomic_uint ping;
    _Alignas(128) atomic_uint pong;
    _Alignas(128) atomic_uint woken;
} *lines;

static void die(const char *what) {
    perror(what);
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* Pins the caller to the nth CPU that it may use. */
static void pin(int nth) {
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) die("sched_getaffinity");
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one)) die("floor needs two CPUs");
}

static void *map(size_t size, int flags) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) die("mmap");
    return pages;
}

static void publish(atomic_uint *word, unsigned value) {
    atomic_store_explicit(word, value, memory_order_release);
}

static void spin_until(atomic_uint *word, unsigned value) {
    while (atomic_load_explicit(word, memory_order_acquire) != value) {}
}

static void echo(atomic_uint *word) {
    for (unsigned turn = 1;; turn++) {
        spin_until(word, turn);
        publish(&lines->pong, turn);
    }
}

static void answer_line(void) { echo(&lines->ping); }

/* A batch, because reading the clock costs a good part of one trip. */
static double sample_line(void) {
    static unsigned turn;
    double start = now();
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        publish(&lines->ping, ++turn);
        spin_until(&lines->pong, turn);
    }
    return (now() - start) / ROUND_TRIPS / 2;
}

static void *sleeper(void *unused) {
    for (unsigned turn = 1;; turn++) {
        while (atomic_load(&lines->ping) != turn) syscall(SYS_futex, &lines->ping, FUTEX_WAIT, turn - 1, NULL);
        publish(&lines->woken, turn);
    }
    return unused;
}

static void answer_wake(void) {
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, sleeper, NULL))) die("pthread_create");
    echo(&lines->woken);
}

static double sample_wake(void) {
    static unsigned turn;
    double start = now();
    atomic_store(&lines->ping, ++turn);
    syscall(SYS_futex, &lines->ping, FUTEX_WAKE, 1);
    spin_until(&lines->woken, turn);
    double seconds = now() - start;
    /* The spinner answers only once the sleeper has given the core back. */
    spin_until(&lines->pong, turn);
    return seconds;
}

/* Two sockets on loopback, each connected to the other. */
static int sockets[2];

static void connect_sockets(void) {
    struct sockaddr_in names[2];
    for (int end = 0; end < 2; end++) {
        socklen_t length = sizeof *names;
        names[end] = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        sockets[end] = socket(AF_INET, SOCK_DGRAM, 0);
        if (setsockopt(sockets[end], SOL_SOCKET, SO_RCVBUF, &(int){1 << 30}, sizeof(int)) ||
            bind(sockets[end], &names[end], length) || getsockname(sockets[end], &names[end], &length))
            die("socket");
    }
    for (int end = 0; end < 2; end++)
        if (connect(sockets[end], &names[!end], sizeof *names)) die("connect");
}

static void connect_streams(void) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof name;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, &name, length) || getsockname(listener, &name, &length) || listen(listener, 1)) die("listen");
    sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(sockets[0], &name, length)) die("connect");
    sockets[1] = accept(listener, NULL, NULL);
    for (int end = 0; end < 2; end++)
        if (setsockopt(sockets[end], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int))) die("TCP_NODELAY");
}

static void send_word(int end) {
    if (send(sockets[end], &(uint64_t){0}, 8, 0) != 8) die("send");
}

static void await_word(int end) {
    while (recv(sockets[end], &(uint64_t){0}, 8, MSG_DONTWAIT) != 8) {}
}

static void answer_socket(void) {
    for (;;) {
        await_word(0);
        send_word(0);
    }
}

static double sample_socket(void) {
    double start = now();
    send_word(1);
    await_word(1);
    return (now() - start) / 2;
}

/* Starts a process on the first CPU, and moves the caller to the second. */
static pid_t start_peer(void (*work)(void)) {
    pid_t parent = getpid(), child = fork();
    if (child < 0) die("fork");
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent) _exit(1);
        pin(0);
        work();
    }
    pin(1);
    return child;
}

static void end_peer(pid_t child) {
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static struct mmsghdr *batch(void) {
    static char data[BURST][DATAGRAM];
    static struct iovec vectors[BURST];
    static struct mmsghdr messages[BURST];
    for (int each = 0; each < BURST; each++) {
        vectors[each] = (struct iovec){memset(data[each], 1, DATAGRAM), DATAGRAM};
        messages[each].msg_hdr = (struct msghdr){.msg_iov = &vectors[each], .msg_iovlen = 1};
    }
    return messages;
}

static void flood(void) {
    for (struct mmsghdr *messages = batch();;)
        if (sendmmsg(sockets[0], messages, BURST, 0) < 0) die("sendmmsg");
}

static void udp_stream(size_t count) {
    pid_t child = start_peer(flood);
    struct mmsghdr *messages = batch();
    if (recvmmsg(sockets[1], messages, BURST, 0, NULL) < 0) die("recvmmsg");
    size_t arrived = 0;
    double start = now();
    while (arrived < count) {
        int more = recvmmsg(sockets[1], messages, BURST, MSG_DONTWAIT, NULL);
        arrived += more > 0 ? more : 0;
    }
    printf("{\"bandwidth\": %g}\n", (double)DATAGRAM * arrived / (now() - start) / (1 << 20));
    end_peer(child);
}

static void latency(double (*sample)(void), void (*answer)(void)) {
    static double samples[MAX_SAMPLES];
    lines = map(sizeof *lines, MAP_SHARED);
    pid_t child = start_peer(answer);
    sample();
    size_t count = 0;
    double end = now() + SAMPLING_SECONDS;
    do samples[count++] = sample() * 1e6;
    while (count < MAX_SAMPLES && now() < end);
    end_peer(child);
    double median = median_of(samples, count);
    printf("{\"median\": %g, \"p99\": %g, \"p99.9\": %g}\n", median, samples[count * 99 / 100],
           samples[count * 999 / 1000]);
}

static void copy(size_t bytes, size_t count) {
    pin(1);
    char *source = memset(map(bytes, MAP_PRIVATE), 1, bytes), *target = memset(map(bytes, MAP_PRIVATE), 2, bytes);
    double start = now();
    for (size_t done = 0; done < count; done++) {
        memcpy(target, source, bytes);
        __asm__ volatile("" : : "r"(target) : "memory");
    }
    printf("{\"bandwidth\": %g}\n", (double)bytes * count / (now() - start) / (1 << 20));
}

/* Zero unless the text is a number from 1 to 2^30. */
static size_t amount(const char *text) {
    char *rest;
    unsigned long long value = strtoull(text, &rest, 10);
    return *rest || value > 1u << 30 ? 0 : value;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "line")) {
        latency(sample_line, answer_line);
    } else if (argc == 2 && !strcmp(argv[1], "wake")) {
        latency(sample_wake, answer_wake);
    } else if (argc == 4 && !strcmp(argv[1], "copy") && amount(argv[2]) && amount(argv[3])) {
        copy(amount(argv[2]), amount(argv[3]));
    } else if (argc == 2 && !strcmp(argv[1], "udp-ping")) {
        connect_sockets();
        latency(sample_socket, answer_socket);
    } else if (argc == 2 && !strcmp(argv[1], "tcp-ping")) {
        connect_streams();
        latency(sample_socket, answer_socket);
    } else if (argc == 3 && !strcmp(argv[1], "udp-stream") && amount(argv[2])) {
        connect_sockets();
        udp_stream(amount(argv[2]));
    } else {
        fputs("usage: floor line | wake | copy BYTES COUNT | udp-ping | tcp-ping | udp-stream COUNT\n"
              "  (each number from 1 to 2^30)\n", stderr);
        return 2;
    }
    return 0;
}
