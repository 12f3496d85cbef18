/* A peer process that is killed gives retry-exceeded. One that is stopped is waited for, and blocks nothing else. */
#include "rig_process.h"

static const struct rig_opts plain;

static void stop(struct rig_side *s)
{
	int status;
	MUST(kill(s->child, SIGSTOP));
	CHECK_EQ("waitpid", waitpid(s->child, &status, WUNTRACED), s->child);
	CHECK(WIFSTOPPED(status), "expected the peer to stop, got status %d", status);
}

/* Starts a peer that posts no receive and never calls the library again. */
static struct rig_side *start_idle_peer(void)
{
	struct rig_side *s = rig_two_processes();
	while (!s->child)
		pause();
	return s;
}

static void expect_to_give_up(struct rig_side *s, enum ibv_wr_opcode op)
{
	rig_send(&s->e, 99, 0, 0);
	rig_expect("a request to the dead", s->e.scq, op, IBV_WC_RETRY_EXC_ERR);
	rig_expect("the request behind it", s->e.scq, 99, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ("the state", rig_state(&s->e), IBV_QPS_ERR);
}

static void every_request_to_a_killed_peer_fails(void)
{
	static const enum ibv_wr_opcode ops[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						  IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };
	for (size_t i = 0; i < COUNT(ops); i++) {
		struct rig_side *s = start_idle_peer();
		if (ops[i] != IBV_WR_SEND)
			rig_perform(s, ops[i]);
		rig_kill(s);
		rig_begin(s, ops[i]);
		expect_to_give_up(s, ops[i]);
	}
}

static void a_send_that_waits_fails_when_the_peer_is_killed(void)
{
	for (int stopped = 0; stopped < 2; stopped++) {
		struct rig_side *s = start_idle_peer();
		if (stopped)
			stop(s);
		rig_begin(s, IBV_WR_SEND);
		rig_expect_nothing("a send with no receive", s->e.scq);
		rig_kill(s);
		expect_to_give_up(s, IBV_WR_SEND);
	}
}

static void a_stopped_peer_is_waited_for(void)
{
	struct rig_side *s = rig_two_processes();

	if (!s->child) {
		struct ibv_sge sge = { (uintptr_t)s->memory, RIG_LARGE, s->mr->lkey };
		struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
		for (int i = 0; i < 4; i++)
			MUST(ibv_post_recv(s->e.qp, &wr, &bad));
		rig_tell(s, 0);
		rig_hear(s);
		for (int i = 0; i < 4; i++)
			rig_done("a receive", s->e.rcq, 0);
		rig_check_fill("the message", s->memory, RIG_LARGE, 1);
		_exit(0);
	}
	rig_hear(s);
	stop(s);
	rig_fill(s->memory, RIG_LARGE, 1);
	for (int i = 0; i < 4; i++)
		rig_begin(s, IBV_WR_SEND);
	/* In all, longer than the retries would last. */
	for (int i = 0; i < 3; i++)
		rig_expect_nothing("sends to a stopped peer", s->e.scq);
	MUST(kill(s->child, SIGCONT));
	for (int i = 0; i < 4; i++)
		rig_done("a send, once the peer runs", s->e.scq, IBV_WR_SEND);
	rig_tell(s, 0);
	rig_reap(s, 0);
}

static void a_stopped_receiver_blocks_nothing_else(void)
{
	struct rig_side *s = start_idle_peer(), *other = start_idle_peer();
	struct rig_pair *p = rig_rc_pair(plain);

	stop(s);
	for (int i = 0; i < 16; i++)
		rig_begin(s, IBV_WR_SEND);
	rig_exchange(p, 1);
	rig_perform(other, IBV_WR_RDMA_WRITE);
	MUST(ibv_dereg_mr(s->mr));
	rig_set_state(&s->e, IBV_QPS_ERR);
	for (int i = 0; i < 16; i++)
		rig_expect("a send to the stopped peer", s->e.scq, IBV_WR_SEND, IBV_WC_WR_FLUSH_ERR);
	MUST(ibv_destroy_qp(s->e.qp));
	MUST(ibv_close_device(s->e.dev->ctx));
	rig_exchange(p, 2);
}

static void write_until_refused(struct rig_side *s)
{
	struct ibv_wc wc;

	rig_fill(s->memory, RIG_LARGE, 1);
	rig_perform(s, IBV_WR_RDMA_WRITE);
	rig_tell(s, 0);
	do {
		rig_begin(s, IBV_WR_RDMA_WRITE);
		CHECK(rig_poll(s->e.scq, &wc), "expected a write to finish");
	} while (wc.status == IBV_WC_SUCCESS);
	CHECK_EQ("the status of a write to a dead key", wc.status, IBV_WC_REM_ACCESS_ERR);
	_exit(0);
}

/* The writer is all but sure to be in the middle of a copy. */
static void a_lost_writer_does_not_block_deregistration(void)
{
	for (int round = 0; round < 4; round++) {
		struct rig_side *s = rig_two_processes();
		int is_killed = round % 2;

		if (!s->child)
			write_until_refused(s);
		rig_hear(s);
		usleep(5000);
		if (is_killed)
			rig_kill(s);
		else
			stop(s);
		MUST(ibv_dereg_mr(s->mr));
		rig_check_fill("what was written", s->memory, RIG_LARGE, 1);
		memset(s->memory, RIG_BLANK, RIG_LARGE);
		if (!is_killed) {
			MUST(kill(s->child, SIGCONT));
			rig_reap(s, 0);
		}
		rig_check_blank("memory that was deregistered", s->memory, RIG_LARGE);
	}
}

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
enum { GROUP_LID = 0xc001 };

static struct rig_pair *join_group(void)
{
	struct rig_pair *p = rig_ud_pair();
	struct ibv_ah_attr route = { .grh.dgid = group, .is_global = 1, .dlid = GROUP_LID, .port_num = RIG_PORT };

	MUST(ibv_attach_mcast(p->b.qp, &group, GROUP_LID));
	p->a.ah = MAKE(ibv_create_ah(p->a.dev->pd, &route));
	return p;
}

/* Far more is sent than can wait for the stopped member. */
static void a_lost_member_costs_its_group_no_datagram(void)
{
	enum { EACH = 300, LENGTH = 1000 };
	struct rig_side *s = rig_two_processes();

	if (!s->child) {
		join_group();
		rig_tell(s, 0);
		pause();
	}
	rig_hear(s);
	struct rig_pair *p = join_group();
	stop(s);
	for (int id = 0; id < 2 * EACH; id++) {
		if (id == EACH)
			rig_kill(s);
		rig_fill(p->a.buf, LENGTH, id);
		rig_recv(&p->b, id, 0, RIG_GRH + LENGTH);
		rig_post(&p->a, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND,
						      .wr.ud = { p->a.ah, 0xffffff, RIG_QKEY } }, LENGTH);
		rig_done("a send to the group", p->a.scq, id);
		rig_done("the live member's copy", p->b.rcq, id);
		rig_check_fill("its data", p->b.buf + RIG_GRH, LENGTH, id);
	}
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(every_request_to_a_killed_peer_fails),
		CASE(a_send_that_waits_fails_when_the_peer_is_killed),
		CASE(a_stopped_peer_is_waited_for),
		CASE(a_stopped_receiver_blocks_nothing_else),
		CASE(a_lost_writer_does_not_block_deregistration),
		CASE(a_lost_member_costs_its_group_no_datagram),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
