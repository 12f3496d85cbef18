/* Shared receive queues and multicast groups. */
#include "rig.h"

enum { GROUP_LID = 0xc001 };

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;
	MUST(ibv_query_srq(srq, &attr));
	return attr;
}

static int modify(struct ibv_srq *srq, int mask, uint32_t max_wr, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = max_wr, .srq_limit = limit }, mask);
}

static void two_queue_pairs_take_receives_in_turn(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1 });
	struct rig_end sender, second = p->b;
	struct ibv_qp_init_attr init = { .send_cq = p->b.scq, .recv_cq = p->b.rcq, .srq = p->b.srq,
					 .qp_type = IBV_QPT_RC, .cap.max_recv_wr = UINT32_MAX };

	second.qp = MAKE(ibv_create_qp(p->b.dev->pd, &init));
	CHECK(second.qp->srq == p->b.srq && !init.cap.max_recv_wr, "expected the shared queue and no other");
	rig_init(&second);
	rig_create(&sender, p->a.dev, IBV_QPT_RC, (struct rig_opts){ 0 });
	rig_connect(&sender, rig_addr_of(&second));
	rig_connect(&second, rig_addr_of(&sender));
	for (int i = 0; i < 4; i++)
		rig_recv(&p->b, i, 1000 * i, 1000);
	for (int i = 0; i < 4; i++) {
		struct rig_end *from = i % 2 ? &sender : &p->a, *to = i % 2 ? &second : &p->b;
		rig_fill(from->buf, 700, i);
		rig_send(from, i, 700, 0);
		rig_done("the send", from->scq, i);
		CHECK_EQ("qp_num", rig_done("the receive", p->b.rcq, i).qp_num, to->qp->qp_num);
		rig_check_fill("the bytes", p->b.buf + 1000 * i, 700, i);
	}
	MUST(ibv_destroy_qp(p->b.qp));
	REFUSED(ibv_destroy_srq(p->b.srq), EBUSY);
	MUST(ibv_destroy_qp(second.qp));
	MUST(ibv_destroy_srq(p->b.srq));
}

static void the_limit_fires_once(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1 });

	for (int i = 0; i < 4; i++)
		rig_recv(&p->b, i, 0, 8);
	MUST(modify(p->b.srq, IBV_SRQ_LIMIT, 0, 3));
	for (int i = 0; i < 4; i++) {
		CHECK_EQ("srq_limit", query(p->b.srq).srq_limit, i < 2 ? 3 : 0);
		rig_send(&p->a, i, 8, 0);
		rig_done("the receive", p->b.rcq, i);
		if (i == 1)
			CHECK(rig_async_event(p->b.dev, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == p->b.srq,
			      "expected the event to name the queue");
		CHECK(!rig_readable(p->b.dev->ctx->async_fd, 0), "expected no other event");
	}
	MUST(ibv_destroy_qp(p->b.qp));
	MUST(ibv_destroy_srq(p->b.srq)); /* It would wait for a lost acknowledgement. */
}

static void a_broken_queue_pair_leaves_the_receives_alone(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1 });

	rig_recv(&p->b, 1, 0, 8);
	rig_set_state(&p->b, IBV_QPS_ERR);
	CHECK(rig_async_event(p->b.dev, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == p->b.qp,
	      "expected the event to name the queue pair");
	rig_expect_nothing("the shared receive", p->b.rcq);
	MUST(ibv_destroy_qp(p->b.qp));
}

static void a_resize_keeps_the_receives(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1, .depth = 2 });
	struct ibv_recv_wr third = { .wr_id = 2 }, second = { .wr_id = 1, .next = &third }, *bad;

	rig_recv(&p->b, 0, 0, 8);
	REFUSED(ibv_post_srq_recv(p->b.srq, &second, &bad), ENOMEM);
	CHECK(bad == &third, "expected bad_wr to name the request that did not fit");
	REFUSED(modify(p->b.srq, IBV_SRQ_MAX_WR, 1, 0), EINVAL);
	REFUSED(modify(p->b.srq, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 8, 9), EINVAL);
	CHECK_EQ("max_wr after the refusals", query(p->b.srq).max_wr, 2);
	MUST(modify(p->b.srq, IBV_SRQ_MAX_WR, 8, 99));
	CHECK_EQ("max_wr", query(p->b.srq).max_wr, 8);
	MUST(ibv_post_srq_recv(p->b.srq, &third, &bad));
	for (int i = 0; i < 3; i++) {
		rig_send(&p->a, i, 0, 0);
		rig_done("the send", p->a.scq, i);
		rig_done("the receive", p->b.rcq, i);
	}
}

static void shared_queues_check_their_arguments(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1 });
	struct ibv_pd *pd = MAKE(ibv_alloc_pd(p->a.dev->ctx));
	struct ibv_device_attr most;
	struct ibv_sge sges[2] = { 0 };
	struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = 1 }, *bad;
#define CREATE(wr, sge) ibv_create_srq(pd, &(struct ibv_srq_init_attr){ &most, { wr, sge, 0 } })

	MUST(ibv_query_device(pd->context, &most));
	FAILS(CREATE(0, 1), NULL, EINVAL);
	FAILS(CREATE(most.max_srq_wr + 1, 1), NULL, EINVAL);
	FAILS(CREATE(1, most.max_srq_sge + 1), NULL, EINVAL);
	struct ibv_srq *srq = MAKE(CREATE(most.max_srq_wr, most.max_srq_sge));
	CHECK(srq->pd == pd && srq->srq_context == &most, "expected the fields of creation");
	REFUSED(modify(srq, 4, 1, 0), EINVAL);
	REFUSED(ibv_get_srq_num(srq, &sges->lkey), EOPNOTSUPP);
	REFUSED(ibv_dealloc_pd(pd), EBUSY);

	REFUSED(ibv_post_recv(p->b.qp, &wr, &bad), EINVAL);
	wr.num_sge = 2;
	REFUSED(ibv_post_srq_recv(p->b.srq, &wr, &bad), EINVAL);
}

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 7 } };

static void send_to_group(struct rig_end *e, unsigned seed)
{
	struct ibv_ah_attr route = { .dlid = GROUP_LID, .port_num = RIG_PORT, .is_global = 1, .grh.dgid = group };
	struct ibv_ah *ah = MAKE(ibv_create_ah(e->dev->pd, &route));

	rig_fill(e->buf, 100, seed);
	rig_post(e, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { ah, 0xffffff, RIG_QKEY } }, 100);
	rig_done("the send", e->scq, 0);
}

static void receive_from_group(struct rig_end *e, struct rig_end *from, unsigned seed)
{
	struct ibv_wc wc = rig_done("a member's receive", e->rcq, seed);
	uint8_t *data = e->buf + 1024 * seed;

	CHECK_EQ("wc_flags", wc.wc_flags, IBV_WC_GRH);
	CHECK_EQ("src_qp", wc.src_qp, from->qp->qp_num);
	CHECK(!memcmp(&((struct ibv_grh *)data)->dgid, &group, sizeof group), "expected the group's GID");
	rig_check_fill("the bytes", data + RIG_GRH, 100, seed);
}

static void each_member_of_a_group_gets_one_copy(void)
{
	struct rig_pair *p = rig_ud_pair();

	for (int i = 1; i <= 3; i++) {
		rig_recv(&p->a, i, 1024 * i, 512);
		rig_recv(&p->b, i, 1024 * i, 512);
		MUST(ibv_attach_mcast(p->a.qp, &group, GROUP_LID));
		MUST(ibv_attach_mcast(p->b.qp, &group, GROUP_LID));
	}
	send_to_group(&p->a, 1);
	receive_from_group(&p->a, &p->a, 1);
	receive_from_group(&p->b, &p->a, 1);
	MUST(ibv_detach_mcast(p->a.qp, &group, GROUP_LID));
	send_to_group(&p->a, 2);
	receive_from_group(&p->b, &p->a, 2);
	rig_expect_nothing("a queue pair that left", p->a.rcq);
	rig_expect_nothing("a second copy", p->b.rcq);
}

static void groups_check_their_arguments(void)
{
	struct ibv_qp *qp = rig_ud_pair()->a.qp;

	REFUSED(ibv_attach_mcast(rig_pair(IBV_QPT_RC, (struct rig_opts){ 0 })->a.qp, &group, GROUP_LID), EINVAL);
	REFUSED(ibv_attach_mcast(qp, &(union ibv_gid){ .raw = { 0xfe, 0x80 } }, GROUP_LID), EINVAL);
	REFUSED(ibv_attach_mcast(qp, &group, 1), EINVAL);
	REFUSED(ibv_detach_mcast(qp, &group, GROUP_LID), EINVAL);
	MUST(ibv_attach_mcast(qp, &group, GROUP_LID));
	REFUSED(ibv_destroy_qp(qp), EBUSY);
	MUST(ibv_detach_mcast(qp, &group, GROUP_LID));
	MUST(ibv_destroy_qp(qp));
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(two_queue_pairs_take_receives_in_turn),
		CASE(the_limit_fires_once),
		CASE(a_broken_queue_pair_leaves_the_receives_alone),
		CASE(a_resize_keeps_the_receives),
		CASE(shared_queues_check_their_arguments),
		CASE(each_member_of_a_group_gets_one_copy),
		CASE(groups_check_their_arguments),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
