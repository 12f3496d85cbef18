/* A connection between two processes, each with a large region. Include this file first. */
#ifndef RIG_PROCESS_H
#define RIG_PROCESS_H

#include "rig.h"

#include <sys/socket.h>

enum { RIG_LARGE = 300000 }; /* mostly whole pages, and more than a link carries at once */

struct rig_side {
	struct rig_end e;
	int socket;  /* to the other process */
	pid_t child; /* 0 in the child */
	uint8_t *memory;
	struct ibv_mr *mr;
	struct rig_offer {
		struct rig_addr addr;
		uint64_t base;
		uint32_t rkey;
	} theirs;
};

static inline void rig_tell(struct rig_side *s, uint8_t word)
{
	CHECK_EQ("telling the other process", write(s->socket, &word, 1), 1);
}

static inline uint8_t rig_hear(struct rig_side *s)
{
	uint8_t word;
	CHECK_EQ("hearing the other process", read(s->socket, &word, 1), 1);
	return word;
}

/* Returns once the other process has come to its own call. */
static inline void rig_meet(struct rig_side *s)
{
	rig_tell(s, 0);
	rig_hear(s);
}

/* Forks, and returns in both processes. */
static inline struct rig_side *rig_split(void)
{
	struct rig_side *s = MAKE(calloc(1, sizeof *s));
	int sockets[2];

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	s->child = rig_fork();
	CHECK(s->child >= 0, "fork: errno %d", errno);
	s->socket = sockets[!s->child];
	close(sockets[!!s->child]);
	return s;
}

/* Opens the device, registers `memory`, connects, and carries a message each way, after which
 * a link takes its short cuts. A silent peer is given up after two tries of 67 ms. */
static inline void rig_join(struct rig_side *s, uint8_t *memory)
{
	rig_create(&s->e, rig_open(), IBV_QPT_RC, (struct rig_opts){ .retry_cnt = 1 });
	s->memory = memory;
	s->mr = MAKE(ibv_reg_mr(s->e.dev->pd, memory, RIG_LARGE, RIG_ACCESS));
	struct rig_offer ours = { rig_addr_of(&s->e), (uintptr_t)memory, s->mr->rkey };
	CHECK_EQ("sending our address", write(s->socket, &ours, sizeof ours), sizeof ours);
	CHECK_EQ("reading theirs", read(s->socket, &s->theirs, sizeof ours), sizeof ours);
	rig_connect(&s->e, s->theirs.addr);
	rig_recv(&s->e, 0, 0, 0);
	rig_meet(s);
	rig_send(&s->e, 0, 0, 0);
	rig_done("the greeting", s->e.scq, 0);
	rig_done("their greeting", s->e.rcq, 0);
	rig_meet(s);
}

static inline struct rig_side *rig_two_processes(void)
{
	struct rig_side *s = rig_split();
	rig_join(s, MAKE(calloc(1, RIG_LARGE)));
	return s;
}

/* Posts a request on all of the region, or an atomic on its first word. Its wr_id is its opcode. */
static inline void rig_begin(struct rig_side *s, enum ibv_wr_opcode op)
{
	struct ibv_sge sge = { (uintptr_t)s->memory, RIG_LARGE, s->mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = op, .opcode = op, .sg_list = &sge, .num_sge = 1,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { s->theirs.base, s->theirs.rkey } };
	if (op == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.length = 8;
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = s->theirs.rkey;
	}
	MUST(ibv_post_send(s->e.qp, &wr, &bad));
}

static inline void rig_perform(struct rig_side *s, enum ibv_wr_opcode op)
{
	rig_begin(s, op);
	rig_done("a request to the other process", s->e.scq, op);
}

/* Waits for the child's end: by this signal, or with 0 by a successful exit. */
static inline void rig_reap(struct rig_side *s, int signal)
{
	int status;
	CHECK_EQ("waitpid", waitpid(s->child, &status, 0), s->child);
	CHECK_EQ("the child's status", status, signal);
}

static inline void rig_kill(struct rig_side *s)
{
	MUST(kill(s->child, SIGKILL));
	rig_reap(s, SIGKILL);
}

#endif
