/* Extended completion queues, the ibv_wr_* calls, and thread and parent domains. */
#include "rig.h"

enum {
	DEPTH = 4,
	INLINE = 64,
	DATAGRAM_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	RELIABLE_OPS = DATAGRAM_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		       IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE |
		       IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV,
};

static uint32_t inline_bytes = INLINE;

static struct ibv_qp_init_attr_ex attributes(struct rig_end *e, struct ibv_pd *pd, enum ibv_qp_type type,
					     uint64_t ops)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = e->scq, .recv_cq = e->rcq, .qp_type = type, .pd = pd, .send_ops_flags = ops,
		.cap = { DEPTH, DEPTH, 2, 1, inline_bytes },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
}

/* Replaces an end's QP by one that has the builders, in INIT. */
static void extend(struct rig_end *e, struct ibv_pd *pd, uint64_t ops)
{
	enum ibv_qp_type type = e->qp->qp_type;
	struct ibv_qp_init_attr_ex init = attributes(e, pd, type, ops);
	struct ibv_qp_attr to_init = rig_query(e, IBV_QP_STATE);
	MUST(ibv_destroy_qp(e->qp));
	e->qp = MAKE(ibv_create_qp_ex(e->dev->ctx, &init));
	MUST(ibv_modify_qp(e->qp, &to_init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			   (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

static void join(struct rig_pair *p)
{
	void (*ready)(struct rig_end *, struct rig_addr) = p->a.qp->qp_type == IBV_QPT_UD ? rig_ud_ready : rig_connect;
	ready(&p->a, rig_addr_of(&p->b));
	ready(&p->b, rig_addr_of(&p->a));
}

static struct rig_pair *extended_pair(enum ibv_qp_type type, uint64_t ops)
{
	struct rig_pair *p = rig_pair(type, (struct rig_opts){ 0 });
	extend(&p->a, p->a.dev->pd, ops);
	extend(&p->b, p->b.dev->pd, ops);
	join(p);
	return p;
}

static struct ibv_qp_ex *start(struct rig_end *e, uint64_t id)
{
	struct ibv_qp_ex *qp = MAKE(ibv_qp_to_qp_ex(e->qp));
	ibv_wr_start(qp);
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_sge(struct rig_end *e, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(ibv_qp_to_qp_ex(e->qp), e->mr->lkey, (uintptr_t)e->buf + offset, length);
}

static void builders_move_data(void)
{
	struct rig_pair *p = extended_pair(IBV_QPT_RC, RELIABLE_OPS);
	struct rig_end *a = &p->a, *b = &p->b;
	uint64_t remote = (uintptr_t)b->buf;
	rig_fill(a->buf, 300, 1);
	rig_recv(b, 10, 0, 300);
	rig_recv(b, 11, 0, 0);

	struct ibv_qp_ex *qp = start(a, 1);
	ibv_wr_send_imm(qp, htonl(77));
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ rig_sge(a, 0, 100), rig_sge(a, 100, 200) });
	qp->wr_id = 2;
	ibv_wr_rdma_write_imm(qp, b->mr->rkey, remote + 1000, htonl(78));
	set_sge(a, 0, 300);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, b->mr->rkey, remote + 2000);
	set_sge(a, 0, 300);
	qp->wr_id = 4;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_read(qp, b->mr->rkey, remote + 2000);
	set_sge(a, 3000, 300);
	rig_expect_nothing("before the batch is complete", b->rcq);
	MUST(ibv_wr_complete(qp));

	CHECK_EQ("send", rig_done("send", a->scq, 1).opcode, IBV_WC_SEND);
	CHECK_EQ("write", rig_done("write", a->scq, 2).opcode, IBV_WC_RDMA_WRITE);
	CHECK_EQ("read", rig_done("read", a->scq, 4).opcode, IBV_WC_RDMA_READ);
	CHECK_EQ("immediate", ntohl(rig_done("receive", b->rcq, 10).imm_data), 77);
	CHECK_EQ("immediate", ntohl(rig_done("receive", b->rcq, 11).imm_data), 78);
	rig_check_fill("sent", b->buf, 300, 1);
	rig_check_fill("written", b->buf + 1000, 300, 1);
	rig_check_fill("read back", a->buf + 3000, 300, 1);
}

static void builders_do_atomics(void)
{
	inline_bytes = 0;
	struct rig_pair *p = extended_pair(IBV_QPT_RC, RELIABLE_OPS);
	uint64_t word = 40, *before = (uint64_t *)p->a.buf, remote = (uintptr_t)p->b.buf;
	struct ibv_qp_ex *qp = start(&p->a, 1);
	ibv_wr_atomic_write(qp, p->b.mr->rkey, remote, &word);
	word = 0;
	ibv_wr_atomic_fetch_add(qp, p->b.mr->rkey, remote, 2);
	set_sge(&p->a, 0, 8);
	ibv_wr_atomic_cmp_swp(qp, p->b.mr->rkey, remote, 42, 7);
	set_sge(&p->a, 8, 8);
	MUST(ibv_wr_complete(qp));
	CHECK_EQ("opcode", rig_done("write", p->a.scq, 1).opcode, IBV_WC_ATOMIC_WRITE);
	CHECK_EQ("opcode", rig_done("add", p->a.scq, 1).opcode, IBV_WC_FETCH_ADD);
	CHECK_EQ("opcode", rig_done("swap", p->a.scq, 1).opcode, IBV_WC_COMP_SWAP);
	CHECK_EQ("before the addition", before[0], 40);
	CHECK_EQ("before the swap", before[1], 42);
	CHECK_EQ("at the end", *(uint64_t *)p->b.buf, 7);
}

static void inline_data_is_copied_by_the_setter(void)
{
	struct rig_pair *p = extended_pair(IBV_QPT_RC, RELIABLE_OPS);
	uint8_t data[INLINE];
	struct ibv_data_buf pieces[] = { { data, 1 }, { NULL, 0 }, { data + 1, 30 }, { data + 31, INLINE - 31 } };
	struct ibv_qp_ex *qp = start(&p->a, 1);
	for (int i = 0; i < DEPTH; i++) {
		rig_recv(&p->b, i, i * INLINE, INLINE);
		rig_fill(data, INLINE, i);
		ibv_wr_send(qp);
		if (i % 2)
			ibv_wr_set_inline_data(qp, data, INLINE);
		else
			ibv_wr_set_inline_data_list(qp, COUNT(pieces), pieces);
		memset(data, 0, INLINE);
	}
	MUST(ibv_wr_complete(qp));
	for (int i = 0; i < DEPTH; i++) {
		CHECK_EQ("length", rig_done("receive", p->b.rcq, i).byte_len, INLINE);
		rig_check_fill("inline", p->b.buf + i * INLINE, INLINE, i);
	}
}

static void builders_bind_and_invalidate_windows(void)
{
	struct rig_pair *p = extended_pair(IBV_QPT_RC, RELIABLE_OPS);
	struct rig_end *a = &p->a, *b = &p->b;
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(b->dev->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info info = {
		MAKE(ibv_reg_mr(b->dev->pd, b->buf, RIG_BUF, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)),
		(uintptr_t)b->buf, 100, IBV_ACCESS_REMOTE_WRITE,
	};
	uint32_t first = ibv_inc_rkey(mw->rkey), key = ibv_inc_rkey(first);
	struct ibv_qp_ex *qp = start(b, 1);
	ibv_wr_bind_mw(qp, mw, first, &info);
	ibv_wr_local_inv(qp, first);
	ibv_wr_bind_mw(qp, mw, key, &info);
	MUST(ibv_wr_complete(qp));
	CHECK_EQ("opcode", rig_done("bind", b->scq, 1).opcode, IBV_WC_BIND_MW);
	CHECK_EQ("opcode", rig_done("invalidation", b->scq, 1).opcode, IBV_WC_LOCAL_INV);
	rig_done("second bind", b->scq, 1);

	rig_fill(a->buf, 100, 1);
	rig_recv(b, 2, 0, 0);
	qp = start(a, 3);
	ibv_wr_rdma_write(qp, key, info.addr);
	set_sge(a, 0, 100);
	ibv_wr_send_inv(qp, key);
	MUST(ibv_wr_complete(qp));
	CHECK_EQ("invalidated key", rig_done("receive", b->rcq, 2).invalidated_rkey, key);
	rig_check_fill("through the window", b->buf, 100, 1);
	rig_done("write", a->scq, 3);
	rig_done("send", a->scq, 3);
	rig_rdma(a, IBV_WR_RDMA_WRITE, 4, 100, info.addr, key);
	rig_expect("write with the dead key", a->scq, 4, IBV_WC_REM_ACCESS_ERR);
}

/* Starts a batch with a sound send, so that the case can show that it never leaves. */
static struct ibv_qp_ex *start_with_send(struct rig_end *e)
{
	struct ibv_qp_ex *qp = start(e, 1);
	ibv_wr_send(qp);
	return qp;
}

static void a_batch_is_posted_whole_or_not_at_all(void)
{
	struct rig_pair *p = extended_pair(IBV_QPT_RC, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ);
	struct rig_end *a = &p->a;
	struct ibv_qp_ex *qp;
	for (int i = 0; i < DEPTH; i++)
		rig_recv(&p->b, i, 0, 100);

	ibv_wr_abort(start_with_send(a));
	ibv_wr_send_imm(qp = start_with_send(a), 0);
	REFUSED(ibv_wr_complete(qp), EOPNOTSUPP);
	ibv_wr_set_inline_data(qp = start_with_send(a), a->buf, INLINE + 1);
	REFUSED(ibv_wr_complete(qp), ENOMEM);
	ibv_wr_set_sge_list(qp = start_with_send(a), 3, (struct ibv_sge[3]){ 0 });
	REFUSED(ibv_wr_complete(qp), ENOMEM);
	ibv_wr_rdma_read(qp = start_with_send(a), 0, 0);
	ibv_wr_set_inline_data(qp, a->buf, 8);
	REFUSED(ibv_wr_complete(qp), EINVAL);
	ibv_wr_set_sge(qp = start(a, 1), 0, 0, 0);
	REFUSED(ibv_wr_complete(qp), EINVAL);
	MUST(ibv_wr_complete(start(a, 1)));
	rig_expect_nothing("refused batches", p->b.rcq);

	rig_send(a, 2, 0, 0);
	rig_done("plain send", p->b.rcq, 0);
	qp = start(a, 3);
	for (int i = 0; i < DEPTH; i++)
		ibv_wr_send(qp);
	REFUSED(ibv_wr_complete(qp), ENOMEM);
	rig_expect_nothing("one request too many", p->b.rcq);
	rig_done("plain send", a->scq, 2);
	MUST(ibv_wr_complete(start_with_send(a)));
	rig_done("sound batch", p->b.rcq, 1);
}

static int start_and_abort(void *qp)
{
	ibv_wr_start(qp);
	ibv_wr_abort(qp);
	return 0;
}

static void a_batch_keeps_other_threads_out(void)
{
	struct rig_pair *p = extended_pair(IBV_QPT_RC, RELIABLE_OPS);
	struct rig_call other = { .name = "ibv_wr_start", .fn = start_and_abort, .arg = start(&p->a, 1) };
	rig_call_blocks(&other);
	MUST(ibv_wr_complete(other.arg));
	rig_call_returns(&other);
}

static void only_what_the_transport_has_can_be_asked_for(void)
{
	struct rig_end *e = &rig_ud_pair()->a;
	struct ibv_qp_init_attr_ex refused[] = {
		attributes(e, e->dev->pd, IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE),
		attributes(e, e->dev->pd, IBV_QPT_UD, IBV_QP_EX_WITH_TSO),
		attributes(e, e->dev->pd, IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ),
		attributes(e, e->dev->pd, IBV_QPT_RC, 1ull << 40),
	};
	for (size_t i = 0; i < COUNT(refused); i++)
		FAILS(ibv_create_qp_ex(e->dev->ctx, &refused[i]), NULL, EOPNOTSUPP);
	CHECK(!ibv_qp_to_qp_ex(e->qp), "expected no builders on a plain QP");
}

/* A connected pair whose `b` receives on an extended CQ. */
static struct rig_pair *pair_with_cq(enum ibv_qp_type type, struct ibv_cq_init_attr_ex init)
{
	struct rig_pair *p = rig_pair(type, (struct rig_opts){ .channel = 1 });
	init.channel = p->b.channel;
	init.cq_context = &p->b;
	p->b.rcq = ibv_cq_ex_to_cq(MAKE(ibv_create_cq_ex(p->b.dev->ctx, &init)));
	extend(&p->a, p->a.dev->pd, DATAGRAM_OPS);
	extend(&p->b, p->b.dev->pd, DATAGRAM_OPS);
	join(p);
	return p;
}

static struct ibv_cq_ex *start_poll(struct rig_end *e)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)e->rcq;
	int result;
	while ((result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT && rig_now() < rig_deadline)
		usleep(200);
	CHECK_EQ("ibv_start_poll", result, 0);
	return cq;
}

static void a_datagram_is_read_field_by_field(void)
{
	struct rig_pair *p =
		pair_with_cq(IBV_QPT_UD, (struct ibv_cq_init_attr_ex){ .cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS });
	struct ibv_ah_attr route = rig_route(p->a.dev, rig_addr_of(&p->b));
	route.sl = 5;
	rig_recv(&p->b, 9, 0, 200);
	MUST(ibv_req_notify_cq(p->b.rcq, 0));
	struct ibv_qp_ex *qp = start_with_send(&p->a);
	REFUSED(ibv_wr_complete(qp), EINVAL);
	ibv_wr_send_imm(start(&p->a, 1), htonl(77));
	ibv_wr_set_ud_addr(qp, MAKE(ibv_create_ah(p->a.dev->pd, &route)), p->b.qp->qp_num, RIG_QKEY);
	set_sge(&p->a, 0, 100);
	MUST(ibv_wr_complete(qp));
	rig_cq_event("datagram", &p->b);
	ibv_ack_cq_events(p->b.rcq, 1);

	struct ibv_cq_ex *cq = start_poll(&p->b);
	CHECK_EQ("wr_id", cq->wr_id, 9);
	CHECK_EQ("status", cq->status, IBV_WC_SUCCESS);
	CHECK_EQ("opcode", ibv_wc_read_opcode(cq), IBV_WC_RECV);
	CHECK_EQ("length", ibv_wc_read_byte_len(cq), RIG_GRH + 100);
	CHECK_EQ("immediate", ntohl(ibv_wc_read_imm_data(cq)), 77);
	CHECK_EQ("flags", ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
	CHECK_EQ("QP", ibv_wc_read_qp_num(cq), p->b.qp->qp_num);
	CHECK_EQ("source QP", ibv_wc_read_src_qp(cq), p->a.qp->qp_num);
	CHECK_EQ("source LID", ibv_wc_read_slid(cq), p->a.dev->port.lid);
	CHECK_EQ("service level", ibv_wc_read_sl(cq), 5);
	CHECK_EQ("path bits", ibv_wc_read_dlid_path_bits(cq), 0);
	CHECK_EQ("vendor error", ibv_wc_read_vendor_err(cq), 0);
	REFUSED(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	REFUSED(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), ENOENT);
	REFUSED(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 1 }), EINVAL);
	REFUSED(ibv_destroy_cq(p->b.rcq), EBUSY);
	MUST(ibv_destroy_qp(p->b.qp));
	MUST(ibv_destroy_cq(p->b.rcq));
}

static uint64_t nanoseconds(struct timespec t)
{
	return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static uint64_t device_time(struct rig_dev *d)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	MUST(ibv_query_rt_values_ex(d->ctx, &values));
	CHECK_EQ("values given", values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return nanoseconds(values.raw_clock);
}

static void a_timestamp_says_when_the_completion_was_made(void)
{
	uint64_t both = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	struct rig_pair *p = pair_with_cq(IBV_QPT_RC, (struct ibv_cq_init_attr_ex){ .cqe = 8, .wc_flags = both });
	struct ibv_device_attr_ex device;
	MUST(ibv_query_device_ex(p->a.dev->ctx, NULL, &device));
	CHECK_EQ("kHz", device.hca_core_clock, 1000000);
	CHECK_EQ("mask", device.completion_timestamp_mask, -1);

	rig_recv(&p->b, 1, 0, 0);
	uint64_t before = device_time(p->a.dev);
	time_t wall_before = time(NULL);
	rig_send(&p->a, 1, 0, 0);
	rig_done("send", p->a.scq, 1);
	rig_settle();
	uint64_t after = device_time(p->a.dev);
	struct ibv_cq_ex *cq = start_poll(&p->b);
	uint64_t stamp = ibv_wc_read_completion_ts(cq);
	time_t wall = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;
	CHECK(before < stamp && stamp < after, "expected a timestamp between the two readings of the clock");
	CHECK(wall_before - 1 <= wall && wall <= time(NULL) + 1, "expected the time of day, got %ld", (long)wall);
	REFUSED(ibv_query_rt_values_ex(p->a.dev->ctx, &(struct ibv_values_ex){ .comp_mask = 2 }), EINVAL);
}

static void a_queue_that_ignores_overruns_goes_on(void)
{
	struct rig_pair *p = pair_with_cq(IBV_QPT_RC, (struct ibv_cq_init_attr_ex){
		.cqe = 2, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN });
	for (int i = 0; i < DEPTH; i++)
		rig_recv(&p->b, i, 0, 0);
	rig_set_state(&p->b, IBV_QPS_ERR);
	struct ibv_cq_ex *cq = start_poll(&p->b);
	CHECK_EQ("status", cq->status, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ("oldest that was kept", cq->wr_id, DEPTH - 2);
	MUST(ibv_next_poll(cq));
	CHECK_EQ("newest", cq->wr_id, DEPTH - 1);
	ibv_end_poll(cq);
	CHECK(!rig_readable(p->b.dev->ctx->async_fd, 0), "expected no asynchronous event");
}

static void bad_extended_queues_are_refused(void)
{
	struct rig_dev *d = rig_open();
	struct { struct ibv_cq_init_attr_ex init; int error; } bad[] = {
		{ { .cqe = 0 }, EINVAL },
		{ { .cqe = 1, .comp_vector = d->ctx->num_comp_vectors }, EINVAL },
		{ { .cqe = 1, .comp_mask = 4 }, EINVAL },
		{ { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = d->pd }, EINVAL },
		{ { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 4 }, EOPNOTSUPP },
		{ { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_CVLAN }, EOPNOTSUPP },
	};
	for (size_t i = 0; i < COUNT(bad); i++)
		FAILS(ibv_create_cq_ex(d->ctx, &bad[i].init), NULL, bad[i].error);
}

static void domains_are_busy_while_they_are_used(void)
{
	struct ibv_context *ctx = rig_open()->ctx;
	struct ibv_parent_domain_init_attr init = { .td = MAKE(ibv_alloc_td(ctx, &(struct ibv_td_init_attr){ 0 })) };
	FAILS(ibv_alloc_td(ctx, &(struct ibv_td_init_attr){ 1 }), NULL, EINVAL);
	FAILS(ibv_alloc_parent_domain(ctx, &init), NULL, EINVAL);
	init.pd = MAKE(ibv_alloc_pd(ctx));
	FAILS(ibv_alloc_parent_domain(rig_open()->ctx, &init), NULL, EINVAL);
	struct ibv_pd *parent = MAKE(ibv_alloc_parent_domain(ctx, &init));
	REFUSED(ibv_dealloc_td(init.td), EBUSY);
	REFUSED(ibv_dealloc_pd(init.pd), EBUSY);

	struct ibv_mr *mr = MAKE(ibv_reg_mr(parent, &init, sizeof init, 0));
	REFUSED(ibv_dealloc_pd(parent), EBUSY);
	MUST(ibv_dereg_mr(mr));
	struct ibv_cq_init_attr_ex in_parent = { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent };
	struct ibv_cq_ex *cq = MAKE(ibv_create_cq_ex(ctx, &in_parent));
	REFUSED(ibv_dealloc_pd(parent), EBUSY);
	MUST(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));

	mr = MAKE(ibv_reg_mr(init.pd, &init, sizeof init, 0));
	MUST(ibv_dealloc_pd(parent));
	MUST(ibv_dealloc_td(init.td));
	MUST(ibv_dereg_mr(mr));
	MUST(ibv_dealloc_pd(init.pd));
}

struct lender {
	struct ibv_pd *parent;
	int loans, most_loans, use_default;
};

static void *lend(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	struct lender *lender = context;
	CHECK(pd == lender->parent && type >> 32 == 0, "expected the parent domain and no driver's number");
	if (lender->use_default)
		return IBV_ALLOCATOR_USE_DEFAULT;
	if (lender->loans == lender->most_loans)
		return NULL;
	lender->loans++;
	return memset(MAKE(aligned_alloc(alignment, size)), 0, size);
}

static void take_back(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	struct lender *lender = context;
	CHECK(pd == lender->parent && type >> 32 == 0, "expected the parent domain and no driver's number");
	lender->loans--;
	free(memory);
}

static void a_parent_domain_supplies_the_memory_of_its_queue_pairs(void)
{
	struct rig_pair *p = rig_pair(IBV_QPT_RC, (struct rig_opts){ 0 });
	struct rig_dev *d = p->a.dev;
	struct lender lender = { .most_loans = 1 };
	lender.parent = MAKE(ibv_alloc_parent_domain(d->ctx, &(struct ibv_parent_domain_init_attr){
		.pd = d->pd, .alloc = lend, .free = take_back, .pd_context = &lender,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT }));
	struct ibv_qp_init_attr_ex init = attributes(&p->a, lender.parent, IBV_QPT_RC, 0);
	FAILS(ibv_create_qp_ex(d->ctx, &init), NULL, ENOMEM);
	CHECK_EQ("loans after a failure", lender.loans, 0);

	lender.most_loans = 2;
	extend(&p->b, lender.parent, 0);
	lender.use_default = 1;
	extend(&p->a, lender.parent, 0);
	CHECK_EQ("loans", lender.loans, 2);
	join(p);
	rig_fill(p->a.buf, 100, 1);
	rig_recv(&p->b, 1, 0, 100);
	rig_send(&p->a, 2, 100, 0);
	rig_done("receive into a region of the plain domain", p->b.rcq, 1);
	rig_check_fill("message", p->b.buf, 100, 1);
	MUST(ibv_destroy_qp(p->a.qp));
	MUST(ibv_destroy_qp(p->b.qp));
	CHECK_EQ("loans at the end", lender.loans, 0);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(builders_move_data),
		CASE(builders_do_atomics),
		CASE(inline_data_is_copied_by_the_setter),
		CASE(builders_bind_and_invalidate_windows),
		CASE(a_batch_is_posted_whole_or_not_at_all),
		CASE(a_batch_keeps_other_threads_out),
		CASE(only_what_the_transport_has_can_be_asked_for),
		CASE(a_datagram_is_read_field_by_field),
		CASE(a_timestamp_says_when_the_completion_was_made),
		CASE(a_queue_that_ignores_overruns_goes_on),
		CASE(bad_extended_queues_are_refused),
		CASE(domains_are_busy_while_they_are_used),
		CASE(a_parent_domain_supplies_the_memory_of_its_queue_pairs),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
