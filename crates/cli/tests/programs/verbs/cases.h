/* Checks, waits and a runner for small self-checking scenarios.
 * Include this file first. A helper that cannot do its job fails the case, so
 * callers need no error handling. Every case has a process of its own, and
 * leaves behind whatever it does not mean to test the release of. */
#ifndef CASES_H
#define CASES_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(a) (sizeof(a) / sizeof((a)[0]))

enum { RIG_BLANK = 0xee }; /* what memory holds before anything is written to it */

/* ---- Verdicts and time ---- */

/* Shared between the runner and the processes of the running case. */
static struct rig_verdict {
	atomic_int failed, finished;
	char why[512];
	const char *step; /* latest MUST or MAKE begun, to explain a hang */
} *rig_verdict;

static double rig_seconds = 10; /* limit for one case: CASE_SECONDS */
static double rig_deadline;     /* waits give up here, just before the alarm */

__attribute__((noreturn, format(printf, 1, 2)))
static inline void rig_fail(const char *fmt, ...)
{
	if (!atomic_exchange(&rig_verdict->failed, 1)) {
		va_list ap;
		va_start(ap, fmt);
		vsnprintf(rig_verdict->why, sizeof rig_verdict->why, fmt, ap);
		va_end(ap);
	}
	_exit(1);
}

#define CHECK(cond, ...) do { if (!(cond)) rig_fail(__VA_ARGS__); } while (0)

#define CHECK_EQ(what, got, want) do { \
	long long got_ = (got), want_ = (want); \
	CHECK(got_ == want_, "%s: expected %lld, got %lld", what, want_, got_); \
} while (0)

/* A call that returns 0 on success. */
#define MUST(call) do { \
	rig_verdict->step = #call; \
	int rc_ = (call); \
	CHECK(!rc_, "%s: expected 0, got %d (errno %d)", #call, rc_, errno); \
} while (0)

/* A call that returns a pointer on success. */
#define MAKE(call) ({ \
	rig_verdict->step = #call; \
	__typeof__(call) made_ = (call); \
	CHECK(made_, "%s: expected an object, got NULL (errno %d)", #call, errno); \
	made_; \
})

/* A call that fails by returning this error's number. */
#define REFUSED(call, error) do { \
	rig_verdict->step = #call; \
	CHECK_EQ(#call " (" #error ")", (call), error); \
} while (0)

/* A call that fails by returning `failure` and setting errno. */
#define FAILS(call, failure, error) do { \
	rig_verdict->step = #call; \
	errno = 0; \
	int failed_ = (call) == (failure), errno_ = errno; \
	CHECK(failed_, "%s: expected %s", #call, #failure); \
	CHECK_EQ("errno after " #call " (" #error ")", errno_, error); \
} while (0)

/* `call` makes `limit` objects, and another only once `destroy` has freed one. */
#define EXHAUSTS(limit, call, destroy) do { \
	__typeof__(call) last_ = NULL; \
	for (int made_count_ = 0; made_count_ < (limit); made_count_++) \
		last_ = MAKE(call); \
	FAILS(call, NULL, ENOMEM); \
	MUST(destroy(last_)); \
	MAKE(call); \
} while (0)

static inline double rig_now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* Long enough for something that must not happen to show itself. */
static inline void rig_settle(void)
{
	double until = rig_now() + 0.1;
	while (rig_now() < until)
		usleep(5000);
}

/* Whether fd is readable by the given time; 0 means right now. */
static inline int rig_readable(int fd, double until)
{
	struct pollfd p = { .fd = fd, .events = POLLIN };
	do {
		if (poll(&p, 1, until ? 20 : 0) > 0)
			return 1;
	} while (rig_now() < until);
	return 0;
}

/* ---- Data patterns ---- */

static inline uint8_t rig_byte(unsigned seed, size_t i)
{
	return (seed * 37 + i * 7 + i / 223) % 223; /* never RIG_BLANK */
}

static inline void rig_fill(void *p, size_t n, unsigned seed)
{
	for (size_t i = 0; i < n; i++)
		((uint8_t *)p)[i] = rig_byte(seed, i);
}

static inline void rig_check_fill(const char *what, const void *p, size_t n, unsigned seed)
{
	const volatile uint8_t *b = p;
	for (size_t i = 0; i < n; i++)
		CHECK(b[i] == rig_byte(seed, i), "%s: expected 0x%02x at byte %zu of %zu, got 0x%02x",
		      what, rig_byte(seed, i), i, n, b[i]);
}

static inline void rig_check_blank(const char *what, const void *p, size_t n)
{
	const volatile uint8_t *b = p;
	for (size_t i = 0; i < n; i++)
		CHECK(b[i] == RIG_BLANK, "%s: expected byte %zu of %zu untouched, got 0x%02x",
		      what, i, n, b[i]);
}

/* ---- A call that is expected to block, made on another thread ---- */

struct rig_call {
	const char *name;
	int (*fn)(void *);
	void *arg;
	pthread_t thread;
	atomic_int started, returned;
	int result;
};

static inline void *rig_call_thread(void *arg)
{
	struct rig_call *c = arg;
	c->started = 1;
	c->result = c->fn(c->arg);
	c->returned = 1;
	return NULL;
}

static inline void rig_call_blocks(struct rig_call *c)
{
	MUST(pthread_create(&c->thread, NULL, rig_call_thread, c));
	while (!c->started)
		usleep(1000);
	rig_settle();
	CHECK(!c->returned, "%s: expected it to block, got a return of %d", c->name, c->result);
}

static inline void rig_call_returns(struct rig_call *c)
{
	while (!c->returned && rig_now() < rig_deadline)
		usleep(1000);
	CHECK(c->returned, "%s: expected it to return once released, got no return", c->name);
	MUST(pthread_join(c->thread, NULL));
	CHECK_EQ(c->name, c->result, 0);
}

/* ---- The runner ---- */

struct rig_case {
	const char *name;
	void (*run)(void);
};
#define CASE(fn) { #fn, fn }

/* A fork whose child does not outlive its parent. */
static inline pid_t rig_fork(void)
{
	pid_t pid = fork();
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static inline int rig_run(const struct rig_case *c)
{
	struct rig_verdict *v = mmap(NULL, sizeof *v, PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	double start = rig_now();
	int status = 0, late = 0;

	fflush(stdout);
	pid_t pid = v == MAP_FAILED ? -1 : rig_fork();
	if (pid < 0) {
		perror("cannot start a case");
		exit(2);
	}
	if (!pid) {
		rig_verdict = v;
		rig_deadline = start + 0.95 * rig_seconds;
		alarm(rig_seconds);
		c->run();
		v->step = "exit";
		v->finished = 1;
		exit(0);
	}
	while (!waitpid(pid, &status, WNOHANG)) {
		if (!late && rig_now() > start + rig_seconds + 2) { /* the alarm did not end it */
			late = 1;
			kill(pid, SIGKILL);
		}
		usleep(5000);
	}

	int sig = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	int ok = v->finished && !v->failed && !status;
	const char *step = v->step ?: "the start";
	if (ok)
		printf("ok %s\n", c->name);
	else if (v->failed)
		printf("FAIL %s: %s\n", c->name, v->why);
	else if (late || sig == SIGALRM)
		printf("FAIL %s: expected an end within %.0f s, got a hang in or after %s\n",
		       c->name, rig_seconds, step);
	else
		printf("FAIL %s: expected a normal end, got %s %d in or after %s\n", c->name,
		       sig ? "signal" : "exit status", sig ?: WEXITSTATUS(status), step);
	munmap(v, sizeof *v);
	return ok;
}

static inline int rig_main(int argc, char **argv, const struct rig_case *cases, size_t n)
{
	int passed = 0, failed = 0;

	rig_seconds = atoi(getenv("CASE_SECONDS") ?: "10");
	for (size_t i = 0; i < n && argc <= 2 && rig_seconds > 0; i++) {
		if (argc == 2 && strcmp(argv[1], cases[i].name))
			continue;
		if (rig_run(&cases[i]))
			passed++;
		else
			failed++;
	}
	if (!passed && !failed) {
		fprintf(stderr, "usage: [CASE_ADDR=IPV4] [CASE_SECONDS=N] %s [NAME]\nnames:\n", argv[0]);
		for (size_t i = 0; i < n; i++)
			fprintf(stderr, "  %s\n", cases[i].name);
		return 2;
	}
	printf("%d passed, %d failed\n", passed, failed);
	return failed != 0;
}

#endif
