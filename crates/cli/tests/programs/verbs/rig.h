/* Devices, queue pairs and traffic for the scenarios. Include this file first. */
#ifndef RIG_H
#define RIG_H

#include "cases.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>

enum {
	RIG_PORT = 1,
	RIG_BUF = 16384,   /* bytes registered at each end */
	RIG_GRH = 40,      /* room for the routing header in a UD receive */
	RIG_QKEY = 0x1234abcd,
	RIG_RNR_FOREVER = 7,
	RIG_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	RIG_ACCESS = IBV_ACCESS_LOCAL_WRITE | RIG_REMOTE,
};

/* ---- The device ---- */

struct rig_dev {
	struct ibv_context *ctx;
	struct ibv_pd *pd;
	struct ibv_port_attr port;
	int ethernet, gid_index;
	union ibv_gid gid;
};

static inline struct sockaddr_in rig_case_addr(void)
{
	const char *text = getenv("CASE_ADDR") ?: "127.0.0.1";
	struct sockaddr_in sin = { .sin_family = AF_INET };
	CHECK(inet_pton(AF_INET, text, &sin.sin_addr) == 1,
	      "CASE_ADDR: expected an IPv4 address, got '%s'", text);
	return sin;
}

/* The IPv4 RoCEv2 GID for CASE_ADDR, or else the first IPv4 RoCEv2 GID. */
static inline void rig_pick_gid(struct rig_dev *d)
{
	static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };
	struct in_addr wanted = rig_case_addr().sin_addr;

	d->gid_index = -1;
	for (int i = 0; i < d->port.gid_tbl_len; i++) {
		struct ibv_gid_entry e;
		if (ibv_query_gid_ex(d->ctx, RIG_PORT, i, &e, 0) ||
		    e.gid_type != IBV_GID_TYPE_ROCE_V2 || memcmp(e.gid.raw, mapped, sizeof mapped))
			continue;
		int exact = !memcmp(e.gid.raw + sizeof mapped, &wanted, sizeof wanted);
		if (exact || d->gid_index < 0) {
			d->gid_index = i;
			d->gid = e.gid;
		}
		if (exact)
			break;
	}
	CHECK(d->gid_index >= 0, "expected an IPv4 RoCEv2 GID on the Ethernet port, got none");
}

static inline struct rig_dev *rig_open(void)
{
	struct rig_dev *d = MAKE(calloc(1, sizeof *d));
	struct ibv_device **list = MAKE(ibv_get_device_list(NULL));

	CHECK(list[0], "expected an RDMA device, got an empty list");
	d->ctx = MAKE(ibv_open_device(list[0]));
	ibv_free_device_list(list);
	d->pd = MAKE(ibv_alloc_pd(d->ctx));
	MUST(ibv_query_port(d->ctx, RIG_PORT, &d->port));
	d->ethernet = d->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	if (d->ethernet)
		rig_pick_gid(d);
	return d;
}

static inline struct ibv_async_event rig_async_event(struct rig_dev *d, enum ibv_event_type type)
{
	struct ibv_async_event ev;
	int others = 0;

	for (;; others++) {
		CHECK(rig_readable(d->ctx->async_fd, rig_deadline),
		      "expected async event '%s', got only %d others", ibv_event_type_str(type), others);
		MUST(ibv_get_async_event(d->ctx, &ev));
		ibv_ack_async_event(&ev);
		if (ev.event_type == type)
			return ev;
	}
}

/* ---- One end of a conversation: a QP, its CQs and a registered buffer ---- */

struct rig_opts { /* zero means the default */
	int depth;       /* work requests in each queue: 16 */
	int sges;        /* entries in each work request: 1 */
	int send_cqe;    /* size of the send CQ: ample */
	int channel;     /* give the receive CQ a completion channel */
	int srq;         /* receive through a shared receive queue */
	int retry_cnt;   /* retries after a timeout: 6 */
	int rnr_limited; /* give up after two RNR retries instead of never */
};

struct rig_end {
	struct rig_dev *dev;
	struct rig_opts opts;
	struct ibv_comp_channel *channel;
	struct ibv_cq *scq, *rcq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap; /* as granted */
	struct ibv_mr *mr;
	uint8_t *buf;
	struct ibv_ah *ah; /* UD only */
	struct rdma_event_channel *events; /* librdmacm only */
	struct rdma_cm_id *id;             /* librdmacm only */
};

struct rig_pair { struct rig_end a, b; };

/* What another end, possibly in another process, needs to reach an end. */
struct rig_addr {
	union ibv_gid gid;
	uint32_t qpn, psn;
	uint16_t lid;
};

/* Makes all of an end but its QP, and returns the attributes for that QP. */
static inline struct ibv_qp_init_attr rig_furnish(struct rig_end *e, struct ibv_pd *pd,
						  enum ibv_qp_type type)
{
	int depth = e->opts.depth ?: 16, sges = e->opts.sges ?: 1, ample = 8 * depth + 128;

	e->buf = MAKE(aligned_alloc(4096, RIG_BUF));
	memset(e->buf, RIG_BLANK, RIG_BUF);
	e->mr = MAKE(ibv_reg_mr(pd, e->buf, RIG_BUF, RIG_ACCESS));
	if (e->opts.channel)
		e->channel = MAKE(ibv_create_comp_channel(pd->context));
	e->scq = MAKE(ibv_create_cq(pd->context, e->opts.send_cqe ?: ample, NULL, NULL, 0));
	e->rcq = MAKE(ibv_create_cq(pd->context, ample, e, e->channel, 0));
	if (e->opts.srq) {
		struct ibv_srq_init_attr attr = { .attr = { .max_wr = depth, .max_sge = sges } };
		e->srq = MAKE(ibv_create_srq(pd, &attr));
	}
	return (struct ibv_qp_init_attr){
		.send_cq = e->scq, .recv_cq = e->rcq, .srq = e->srq, .qp_type = type,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth,
			 .max_send_sge = sges, .max_recv_sge = sges },
	};
}

static inline void rig_init(struct rig_end *e)
{
	struct ibv_qp_attr to_init = { .qp_state = IBV_QPS_INIT, .port_num = RIG_PORT,
				       .qkey = RIG_QKEY, .qp_access_flags = RIG_REMOTE };
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		   (e->qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	MUST(ibv_modify_qp(e->qp, &to_init, mask));
}

/* Leaves the QP in INIT. */
static inline void rig_create(struct rig_end *e, struct rig_dev *d, enum ibv_qp_type type,
			      struct rig_opts opts)
{
	*e = (struct rig_end){ .dev = d, .opts = opts };
	struct ibv_qp_init_attr init = rig_furnish(e, d->pd, type);
	e->qp = MAKE(ibv_create_qp(d->pd, &init));
	e->cap = init.cap;
	rig_init(e);
}

static inline struct rig_addr rig_addr_of(const struct rig_end *e)
{
	return (struct rig_addr){ .gid = e->dev->gid, .lid = e->dev->port.lid,
				  .qpn = e->qp->qp_num, .psn = e->qp->qp_num * 4099 & 0xffffff };
}

/* By GID on Ethernet, by LID on InfiniBand. */
static inline struct ibv_ah_attr rig_route(const struct rig_dev *d, struct rig_addr to)
{
	struct ibv_ah_attr ah = { .dlid = to.lid, .port_num = RIG_PORT };
	if (d->ethernet) {
		ah.is_global = 1;
		ah.grh = (struct ibv_global_route){ .dgid = to.gid, .sgid_index = d->gid_index,
						    .hop_limit = 64 };
	}
	return ah;
}

/* Moves an RC QP to RTR and returns what ibv_modify_qp did. */
static inline int rig_try_rtr(struct rig_end *e, struct rig_addr to, struct ibv_ah_attr route)
{
	enum ibv_mtu mtu = e->dev->port.active_mtu;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .ah_attr = route, .dest_qp_num = to.qpn, .rq_psn = to.psn,
		.path_mtu = mtu < IBV_MTU_1024 ? mtu : IBV_MTU_1024,
		.max_dest_rd_atomic = 1, .min_rnr_timer = 20, /* 10 ms */
	};
	return ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			     IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			     IBV_QP_MIN_RNR_TIMER);
}

static inline void rig_connect(struct rig_end *e, struct rig_addr to)
{
	struct ibv_qp_attr to_rts = {
		.qp_state = IBV_QPS_RTS, .sq_psn = rig_addr_of(e).psn, .max_rd_atomic = 1,
		.timeout = 14, /* 67 ms */
		.retry_cnt = e->opts.retry_cnt ?: 6,
		.rnr_retry = e->opts.rnr_limited ? 2 : RIG_RNR_FOREVER,
	};
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
		   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	MUST(rig_try_rtr(e, to, rig_route(e->dev, to)));
	MUST(ibv_modify_qp(e->qp, &to_rts, mask));
}

static inline void rig_set_state(struct rig_end *e, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	MUST(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE));
}

static inline struct ibv_qp_attr rig_query(struct rig_end *e, int mask)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	MUST(ibv_query_qp(e->qp, &attr, mask, &init));
	return attr;
}

static inline enum ibv_qp_state rig_state(struct rig_end *e)
{
	return rig_query(e, IBV_QP_STATE).qp_state;
}

static inline struct rig_pair *rig_pair(enum ibv_qp_type type, struct rig_opts opts)
{
	struct rig_pair *p = MAKE(calloc(1, sizeof *p));
	struct rig_dev *d = rig_open();
	rig_create(&p->a, d, type, opts);
	rig_create(&p->b, d, type, opts);
	return p;
}

static inline struct rig_pair *rig_rc_pair(struct rig_opts opts)
{
	struct rig_pair *p = rig_pair(IBV_QPT_RC, opts);
	rig_connect(&p->a, rig_addr_of(&p->b));
	rig_connect(&p->b, rig_addr_of(&p->a));
	return p;
}

static inline void rig_ud_ready(struct rig_end *e, struct rig_addr to)
{
	struct ibv_qp_attr to_rts = { .qp_state = IBV_QPS_RTS };
	struct ibv_ah_attr route = rig_route(e->dev, to);
	rig_set_state(e, IBV_QPS_RTR);
	MUST(ibv_modify_qp(e->qp, &to_rts, IBV_QP_STATE | IBV_QP_SQ_PSN));
	e->ah = MAKE(ibv_create_ah(e->dev->pd, &route));
}

static inline struct rig_pair *rig_ud_pair(void)
{
	struct rig_pair *p = rig_pair(IBV_QPT_UD, (struct rig_opts){ 0 });
	rig_ud_ready(&p->a, rig_addr_of(&p->b));
	rig_ud_ready(&p->b, rig_addr_of(&p->a));
	return p;
}

/* ---- Posting and polling ---- */

static inline struct ibv_sge rig_sge(struct rig_end *e, size_t offset, uint32_t len)
{
	return (struct ibv_sge){ (uintptr_t)e->buf + offset, len, e->mr->lkey };
}

static inline void rig_recv(struct rig_end *e, uint64_t id, size_t offset, uint32_t len)
{
	struct ibv_sge sge = rig_sge(e, offset, len);
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;
	if (e->srq)
		MUST(ibv_post_srq_recv(e->srq, &wr, &bad));
	else
		MUST(ibv_post_recv(e->qp, &wr, &bad));
}

/* Posts wr, signalled, on the first len bytes of the buffer (no SGE if 0). */
static inline void rig_post(struct rig_end *e, struct ibv_send_wr wr, uint32_t len)
{
	struct ibv_sge sge = rig_sge(e, 0, len);
	struct ibv_send_wr *bad;
	wr.sg_list = &sge;
	wr.num_sge = len > 0;
	wr.send_flags |= IBV_SEND_SIGNALED;
	MUST(ibv_post_send(e->qp, &wr, &bad));
}

static inline void rig_send(struct rig_end *e, uint64_t id, uint32_t len, unsigned flags)
{
	rig_post(e, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND,
					  .send_flags = flags }, len);
}

static inline void rig_ud_send(struct rig_end *e, struct rig_end *to, uint64_t id, uint32_t len)
{
	rig_post(e, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND,
					  .wr.ud = { e->ah, to->qp->qp_num, RIG_QKEY } }, len);
}

static inline void rig_rdma(struct rig_end *e, enum ibv_wr_opcode op, uint64_t id, uint32_t len,
			    uint64_t addr, uint32_t rkey)
{
	rig_post(e, (struct ibv_send_wr){ .wr_id = id, .opcode = op,
					  .wr.rdma = { addr, rkey } }, len);
}

/* Whether a completion came before the deadline. */
static inline int rig_poll(struct ibv_cq *cq, struct ibv_wc *wc)
{
	do {
		int n = ibv_poll_cq(cq, 1, wc);
		CHECK(n >= 0, "ibv_poll_cq: expected 0 or 1, got %d", n);
		if (n)
			return 1;
		usleep(200);
	} while (rig_now() < rig_deadline);
	return 0;
}

/* The next completion, which must have this wr_id and status. */
static inline struct ibv_wc rig_expect(const char *what, struct ibv_cq *cq, uint64_t id,
				       enum ibv_wc_status status)
{
	struct ibv_wc wc;
	CHECK(rig_poll(cq, &wc), "%s: expected status %d (%s), got no completion",
	      what, status, ibv_wc_status_str(status));
	CHECK(wc.status == status, "%s: expected status %d (%s), got %d (%s)",
	      what, status, ibv_wc_status_str(status), wc.status, ibv_wc_status_str(wc.status));
	CHECK(wc.wr_id == id, "%s: expected wr_id %llu, got %llu",
	      what, (unsigned long long)id, (unsigned long long)wc.wr_id);
	return wc;
}

static inline struct ibv_wc rig_done(const char *what, struct ibv_cq *cq, uint64_t id)
{
	return rig_expect(what, cq, id, IBV_WC_SUCCESS);
}

static inline void rig_expect_nothing(const char *what, struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };
	rig_settle();
	int n = ibv_poll_cq(cq, 1, &wc);
	CHECK(!n, "%s: expected no completion, got %d (wr_id %llu, status %d)",
	      what, n, (unsigned long long)wc.wr_id, wc.status);
}

/* Takes the next event of the receive CQ without acknowledging it. */
static inline void rig_cq_event(const char *what, struct rig_end *e)
{
	struct ibv_cq *cq;
	void *context;
	CHECK(rig_readable(e->channel->fd, rig_deadline), "%s: expected a CQ event, got none", what);
	MUST(ibv_get_cq_event(e->channel, &cq, &context));
	CHECK(cq == e->rcq && context == e, "%s: expected CQ %p and context %p, got %p and %p",
	      what, (void *)e->rcq, (void *)e, (void *)cq, context);
}

static inline void rig_no_cq_event(const char *what, struct rig_end *e)
{
	rig_settle();
	CHECK(!rig_readable(e->channel->fd, 0), "%s: expected no CQ event, got one", what);
}

/* Carries a message from one queue pair of this process to another. */
static inline void rig_exchange(struct rig_pair *p, unsigned seed)
{
	rig_fill(p->a.buf, RIG_BUF, seed);
	rig_recv(&p->b, 1, 0, RIG_BUF);
	rig_send(&p->a, 2, RIG_BUF, 0);
	rig_done("the send", p->a.scq, 2);
	rig_done("the receive", p->b.rcq, 1);
	rig_check_fill("the message", p->b.buf, RIG_BUF, seed);
}

#endif
