/* Draining, alternate paths, resizing, and the port's counters. */
#include "rig.h"

static const struct rig_opts plain;

static void a_drained_queue_holds_new_sends(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1, .timeout = 17 };

	rig_send(&p->a, 1, 8, 0); /* It has no receive yet. */
	MUST(ibv_modify_qp(p->a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	struct ibv_qp_attr now = rig_query(&p->a, IBV_QP_STATE);
	CHECK(now.qp_state == IBV_QPS_SQD && now.sq_draining && now.en_sqd_async_notify, "expected it to be draining");
	rig_send(&p->a, 2, 8, 0);
	rig_recv(&p->b, 1, 0, 8);
	rig_recv(&p->b, 2, 0, 8);
	rig_done("the earlier send", p->a.scq, 1);
	CHECK(rig_async_event(p->a.dev, IBV_EVENT_SQ_DRAINED).element.qp == p->a.qp, "expected the queue pair");
	CHECK_EQ("sq_draining", rig_query(&p->a, IBV_QP_STATE).sq_draining, 0);
	rig_expect_nothing("the later send", p->a.scq);

	MUST(ibv_modify_qp(p->a.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT));
	rig_set_state(&p->a, IBV_QPS_RTS);
	rig_done("the later send", p->a.scq, 2);
	CHECK_EQ("timeout", rig_query(&p->a, IBV_QP_TIMEOUT).timeout, 17);
	MUST(ibv_destroy_qp(p->a.qp));
}

static void both_ends_move_to_the_alternate_path(void)
{
	enum { ARM = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE };
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_qp_attr attr = { .alt_ah_attr = rig_route(p->a.dev, rig_addr_of(&p->b)), .alt_timeout = 16,
				    .alt_port_num = 9, .path_mig_state = IBV_MIG_REARM };

	attr.alt_ah_attr.sl = 3;
	REFUSED(ibv_modify_qp(p->a.qp, &attr, IBV_QP_PATH_MIG_STATE), EINVAL);
	REFUSED(ibv_modify_qp(p->a.qp, &attr, ARM), EINVAL);
	attr.alt_port_num = RIG_PORT;
	MUST(ibv_modify_qp(p->b.qp, &attr, ARM));
	MUST(ibv_modify_qp(p->a.qp, &attr, ARM));
	struct ibv_qp_attr now = rig_query(&p->a, ARM);
	CHECK_EQ("path_mig_state", now.path_mig_state, IBV_MIG_ARMED);
	CHECK(now.alt_ah_attr.sl == 3 && now.alt_timeout == 16 && now.alt_port_num == RIG_PORT, "expected the path");

	attr.path_mig_state = 3;
	REFUSED(ibv_modify_qp(p->a.qp, &attr, IBV_QP_PATH_MIG_STATE), EINVAL);
	attr.path_mig_state = IBV_MIG_MIGRATED;
	MUST(ibv_modify_qp(p->a.qp, &attr, IBV_QP_PATH_MIG_STATE));
	rig_recv(&p->b, 1, 0, 8);
	rig_send(&p->a, 1, 8, 0);
	CHECK_EQ("sl", rig_done("the receive", p->b.rcq, 1).sl, 3);
	for (int i = 0; i < 2; i++) {
		struct rig_end *e = i ? &p->b : &p->a;
		CHECK(rig_async_event(e->dev, IBV_EVENT_PATH_MIG).element.qp == e->qp, "expected each end in turn");
		now = rig_query(e, ARM | IBV_QP_AV | IBV_QP_TIMEOUT);
		CHECK(now.path_mig_state == IBV_MIG_MIGRATED && now.ah_attr.sl == 3 && now.timeout == 16,
		      "expected the alternate path to be the primary one");
	}
}

static void a_resized_completion_queue_keeps_its_entries(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .send_cqe = 2 });

	rig_set_state(&p->a, IBV_QPS_ERR); /* Each send now completes as it is posted. */
	for (int i = 0; i < 2; i++)
		rig_send(&p->a, i, 0, 0);
	REFUSED(ibv_resize_cq(p->a.scq, 1), EINVAL);
	REFUSED(ibv_resize_cq(p->a.scq, -1), EINVAL);
	REFUSED(ibv_resize_cq(p->a.scq, INT32_MAX), EINVAL);
	CHECK_EQ("cqe after the refusals", p->a.scq->cqe, 2);
	MUST(ibv_resize_cq(p->a.scq, 9));
	CHECK_EQ("cqe", p->a.scq->cqe, 9);
	for (int i = 2; i < 9; i++)
		rig_send(&p->a, i, 0, 0);
	for (int i = 0; i < 9; i++)
		rig_expect("a flushed send", p->a.scq, i, IBV_WC_WR_FLUSH_ERR);
}

static void the_port_counts_wrong_keys(void)
{
	struct rig_pair *p = rig_ud_pair(), *limited = rig_pair(IBV_QPT_UD, plain);
	struct ibv_qp_attr attr = { .pkey_index = ibv_get_pkey_index(p->a.dev->ctx, RIG_PORT, htons(0x7fff)) };
	struct ibv_port_attr port;

	/* Two limited members of a partition may not talk to each other, but each may to a full one. */
	MUST(ibv_modify_qp(limited->a.qp, &attr, IBV_QP_PKEY_INDEX));
	rig_ud_ready(&limited->a, rig_addr_of(&p->b));
	rig_recv(&limited->a, 1, 1024, 512);
	rig_recv(&p->b, 1, 1024, 512);
	rig_ud_send(&limited->a, &limited->a, 1, 8);
	for (int i = 0; i < 2; i++)
		rig_post(&limited->a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
							    .wr.ud = { limited->a.ah, p->b.qp->qp_num, 5 } }, 8);
	rig_ud_send(&limited->a, &p->b, 2, 16);
	CHECK_EQ("byte_len", rig_done("the good datagram", p->b.rcq, 1).byte_len, RIG_GRH + 16);
	rig_expect_nothing("the limited member", limited->a.rcq);
	MUST(ibv_query_port(p->a.dev->ctx, RIG_PORT, &port));
	CHECK_EQ("bad_pkey_cntr", port.bad_pkey_cntr, 1);
	CHECK_EQ("qkey_viol_cntr", port.qkey_viol_cntr, 2);
}

static void an_atomic_write_stores_one_word(void)
{
	struct rig_pair *p = rig_rc_pair(plain);

	rig_fill(p->a.buf, 8, 1);
	rig_rdma(&p->a, IBV_WR_ATOMIC_WRITE, 1, 8, (uintptr_t)p->b.buf, p->b.mr->rkey);
	CHECK_EQ("opcode", rig_done("the write", p->a.scq, 1).opcode, IBV_WC_ATOMIC_WRITE);
	rig_check_fill("the word", p->b.buf, 8, 1);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(a_drained_queue_holds_new_sends),
		CASE(both_ends_move_to_the_alternate_path),
		CASE(a_resized_completion_queue_keeps_its_entries),
		CASE(the_port_counts_wrong_keys),
		CASE(an_atomic_write_stores_one_word),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
