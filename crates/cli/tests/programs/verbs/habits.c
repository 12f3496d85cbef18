/* What well-known programs take for granted, each as the program does it. */
#include "rig.h"

#include <dlfcn.h>
#include <fcntl.h>

static void send_and_check(struct rig_end *from, struct rig_end *to, uint32_t len)
{
	rig_fill(from->buf, len, len);
	rig_recv(to, 1, 0, len);
	rig_send(from, 2, len, 0);
	rig_done("the send", from->scq, 2);
	CHECK_EQ("byte_len", rig_done("the receive", to->rcq, 1).byte_len, len);
	rig_check_fill("the message", to->buf, len, len);
}

/* Gives an end a new RC queue pair, in INIT, in place of its own. */
static void replace_qp(struct rig_end *e, struct ibv_qp_init_attr init)
{
	struct ibv_qp_attr to_init = { .qp_state = IBV_QPS_INIT, .port_num = RIG_PORT };

	MUST(ibv_destroy_qp(e->qp));
	init.qp_type = IBV_QPT_RC;
	e->qp = MAKE(ibv_create_qp(e->dev->pd, &init));
	MUST(ibv_modify_qp(e->qp, &to_init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static void connect_pair(struct rig_pair *p)
{
	rig_connect(&p->a, rig_addr_of(&p->b));
	rig_connect(&p->b, rig_addr_of(&p->a));
}

static void perftest_passes_optional_access_bits(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ 0 });

	for (unsigned bit = IBV_ACCESS_OPTIONAL_FIRST; bit & IBV_ACCESS_OPTIONAL_RANGE; bit <<= 1) {
		struct ibv_mr *mr = MAKE(ibv_reg_mr(p->b.dev->pd, p->b.buf, RIG_BUF, RIG_ACCESS | bit));
		rig_fill(p->a.buf, 64, bit);
		rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, 64, (uintptr_t)p->b.buf, mr->rkey);
		rig_done("a write", p->a.scq, 1);
		rig_check_fill("its target", p->b.buf, 64, bit);
		MUST(ibv_dereg_mr(mr));
	}
}

/* UCX asks for 64 bytes and 6 entries, and Open MPI's openib for 128 bytes. */
static void ucx_and_open_mpi_send_inline_from_unregistered_pieces(void)
{
	enum { PIECES = 6, INLINE = 128, PIECE = INLINE / PIECES };
	struct rig_pair *p = rig_pair(IBV_QPT_RC, (struct rig_opts){ .srq = 1 });
	uint8_t message[INLINE];
	struct ibv_sge pieces[PIECES];
	struct ibv_send_wr wr = { .wr_id = 2, .sg_list = pieces, .num_sge = PIECES, .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED }, *bad;

	replace_qp(&p->a, (struct ibv_qp_init_attr){
		.send_cq = p->a.scq, .recv_cq = p->a.rcq, .srq = p->a.srq,
		.cap = { .max_send_wr = 1, .max_send_sge = PIECES, .max_inline_data = INLINE } });
	connect_pair(p);
	for (int i = 0; i < PIECES; i++)
		pieces[i] = (struct ibv_sge){ (uintptr_t)message + i * PIECE, PIECE, 0 };
	pieces[PIECES - 1].length += INLINE % PIECES;

	/* With no receive yet, the message has to outlive its buffer. */
	rig_fill(message, INLINE, 1);
	MUST(ibv_post_send(p->a.qp, &wr, &bad));
	explicit_bzero(message, INLINE);
	rig_recv(&p->b, 1, 0, INLINE);
	rig_done("the send", p->a.scq, 2);
	rig_done("the receive", p->b.rcq, 1);
	rig_check_fill("the message", p->b.buf, INLINE, 1);
}

/* Its thread watches the descriptor, and a queue pair is destroyed only after this event. */
static void ucx_awaits_the_last_wqe_on_a_nonblocking_async_fd(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .srq = 1 });
	struct ibv_context *ctx = p->a.dev->ctx;
	struct ibv_async_event event;

	MUST(fcntl(ctx->async_fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_async_event(ctx, &event), -1, EAGAIN);
	rig_set_state(&p->a, IBV_QPS_ERR);
	event = rig_async_event(p->a.dev, IBV_EVENT_QP_LAST_WQE_REACHED);
	CHECK(event.element.qp == p->a.qp, "expected the event to name its queue pair");
	MUST(ibv_destroy_qp(p->a.qp));
}

static void valkey_spreads_its_queues_over_the_vectors(void)
{
	struct ibv_context *ctx = rig_open()->ctx;

	CHECK(ctx->num_comp_vectors > 0, "expected a completion vector");
	for (int vector = 0; vector < ctx->num_comp_vectors; vector++)
		MUST(ibv_destroy_cq(MAKE(ibv_create_cq(ctx, 1, NULL, NULL, vector))));
}

static void valkey_acknowledges_more_events_than_it_got(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .channel = 1 });

	for (int round = 0; round < 2; round++) {
		MUST(ibv_req_notify_cq(p->b.rcq, 0));
		send_and_check(&p->a, &p->b, 8);
		rig_cq_event("a receive", &p->b);
		ibv_ack_cq_events(p->b.rcq, 1);
		ibv_ack_cq_events(p->b.rcq, 1);
	}
	MUST(ibv_destroy_qp(p->b.qp));
	MUST(ibv_destroy_cq(p->b.rcq));
	MUST(ibv_destroy_comp_channel(p->b.channel));
}

static void ceph_has_a_queue_of_30000_completions(void)
{
	enum { ENTRIES = 30000 };
	struct rig_pair *p = rig_pair(IBV_QPT_RC, (struct rig_opts){ 0 });
	struct ibv_cq *cq = MAKE(ibv_create_cq(p->a.dev->ctx, ENTRIES, NULL, NULL, 0));

	replace_qp(&p->a, (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { .max_recv_wr = ENTRIES, .max_recv_sge = 1 } });
	for (int i = 0; i < ENTRIES; i++)
		rig_recv(&p->a, i, 0, 1);
	rig_set_state(&p->a, IBV_QPS_ERR);
	for (int i = 0; i < ENTRIES; i++)
		rig_expect("a flushed receive", cq, i, IBV_WC_WR_FLUSH_ERR);
}

static void connect_by_gid_0(struct rig_end *e, struct rig_end *peer)
{
	struct ibv_ah_attr route = { .dlid = peer->dev->port.lid, .port_num = RIG_PORT, .is_global = 1,
				     .grh.hop_limit = 6 };
	struct ibv_qp_attr to_rts = { .qp_state = IBV_QPS_RTS, .sq_psn = rig_addr_of(e).psn, .timeout = 18,
				      .retry_cnt = 7, .rnr_retry = RIG_RNR_FOREVER, .max_rd_atomic = 1 };

	MUST(ibv_query_gid(peer->dev->ctx, RIG_PORT, 0, &route.grh.dgid));
	MUST(rig_try_rtr(e, rig_addr_of(peer), route));
	MUST(ibv_modify_qp(e->qp, &to_rts, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
			   IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
}

static void ceph_routes_by_gid_0(void)
{
	struct rig_pair *p = rig_pair(IBV_QPT_RC, (struct rig_opts){ .srq = 1 });

	connect_by_gid_0(&p->a, &p->b);
	connect_by_gid_0(&p->b, &p->a);
	send_and_check(&p->a, &p->b, 5000);
	send_and_check(&p->b, &p->a, 6000);
}

#define LOAD(library, name) ((__typeof__(name) *)MAKE(dlvsym(library, #name, "IBVERBS_1.1")))

static void nccl_and_brpc_load_the_verbs_by_name(void)
{
	static const struct { const char *name, *version; } symbols[] = {
		{ "ibv_get_device_list", "IBVERBS_1.1" }, { "ibv_free_device_list", "IBVERBS_1.1" },
		{ "ibv_get_device_name", "IBVERBS_1.1" }, { "ibv_open_device", "IBVERBS_1.1" },
		{ "ibv_close_device", "IBVERBS_1.1" },    { "ibv_get_async_event", "IBVERBS_1.1" },
		{ "ibv_ack_async_event", "IBVERBS_1.1" }, { "ibv_query_device", "IBVERBS_1.1" },
		{ "ibv_query_port", "IBVERBS_1.1" },      { "ibv_query_gid", "IBVERBS_1.1" },
		{ "ibv_query_qp", "IBVERBS_1.1" },        { "ibv_alloc_pd", "IBVERBS_1.1" },
		{ "ibv_dealloc_pd", "IBVERBS_1.1" },      { "ibv_reg_mr", "IBVERBS_1.1" },
		{ "ibv_dereg_mr", "IBVERBS_1.1" },        { "ibv_create_cq", "IBVERBS_1.1" },
		{ "ibv_destroy_cq", "IBVERBS_1.1" },      { "ibv_create_qp", "IBVERBS_1.1" },
		{ "ibv_modify_qp", "IBVERBS_1.1" },       { "ibv_destroy_qp", "IBVERBS_1.1" },
		{ "ibv_fork_init", "IBVERBS_1.1" },       { "ibv_event_type_str", "IBVERBS_1.1" },
		{ "ibv_reg_mr_iova2", "IBVERBS_1.8" },    { "ibv_query_ece", "IBVERBS_1.10" },
		{ "ibv_set_ece", "IBVERBS_1.10" },        { "ibv_reg_dmabuf_mr", "IBVERBS_1.12" },
	};
	static const char *const files[] = { "libibverbs.so", "libibverbs.so.1" };

	for (size_t i = 0; i < COUNT(files); i++) {
		void *library = MAKE(dlopen(files[i], RTLD_NOW));
		for (size_t j = 0; j < COUNT(symbols); j++) {
			void *versioned = dlvsym(library, symbols[j].name, symbols[j].version);
			CHECK(versioned && versioned == dlsym(library, symbols[j].name),
			      "%s: expected one function from dlvsym and dlsym", symbols[j].name);
		}
		MAKE(dlsym(library, "ibv_query_gid_type"));
		MAKE(dlvsym(library, "ibv_query_gid_type", "IBVERBS_PRIVATE_65"));
		MUST(LOAD(library, ibv_fork_init)());
		struct ibv_device **devices = MAKE(LOAD(library, ibv_get_device_list)(NULL));
		struct ibv_context *ctx = MAKE(LOAD(library, ibv_open_device)(MAKE(devices[0])));
		struct ibv_port_attr port;
		size_t old_size = offsetof(struct ibv_port_attr, port_cap_flags2);

		memset(&port, RIG_BLANK, sizeof port);
		MUST(LOAD(library, ibv_query_port)(ctx, RIG_PORT, (struct _compat_ibv_port_attr *)&port));
		CHECK_EQ("the port's state", port.state, IBV_PORT_ACTIVE);
		rig_check_blank("beyond the old struct", (uint8_t *)&port + old_size, sizeof port - old_size);
		MUST(LOAD(library, ibv_close_device)(ctx));
		MUST(dlclose(library));
	}
}

/* One queue pair for each peer, addressed by LID alone, and all receiving from one pool. */
static void charm_connects_by_lid_and_shares_a_receive_queue(void)
{
	enum { PEERS = 3, SIZE = 1800 };
	struct rig_dev *d = rig_open();
	struct rig_end hub, peers[PEERS];
	struct ibv_qp *spokes[PEERS];

	CHECK(d->port.lid && !d->ethernet, "expected an InfiniBand port with a LID");
	rig_create(&hub, d, IBV_QPT_RC, (struct rig_opts){ .srq = 1 });
	for (int i = 0; i < PEERS; i++) {
		struct rig_end spoke;
		rig_create(&peers[i], rig_open(), IBV_QPT_RC, (struct rig_opts){ .srq = 1 });
		rig_create(&spoke, d, IBV_QPT_RC, (struct rig_opts){ 0 });
		replace_qp(&spoke, (struct ibv_qp_init_attr){
			.send_cq = hub.scq, .recv_cq = hub.rcq, .srq = hub.srq,
			.cap = { .max_send_wr = 1, .max_send_sge = 1 } });
		rig_connect(&spoke, rig_addr_of(&peers[i]));
		rig_connect(&peers[i], rig_addr_of(&spoke));
		spokes[i] = spoke.qp;
		rig_recv(&hub, i, i * SIZE, SIZE);
	}
	for (int slot = 0; slot < PEERS; slot++) {
		int from = PEERS - 1 - slot;
		rig_fill(peers[from].buf, SIZE, from);
		rig_send(&peers[from], 9, SIZE, 0);
		CHECK_EQ("qp_num", rig_done("a receive", hub.rcq, slot).qp_num, spokes[from]->qp_num);
		rig_check_fill("the message", hub.buf + slot * SIZE, SIZE, from);
	}
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(perftest_passes_optional_access_bits),
		CASE(ucx_and_open_mpi_send_inline_from_unregistered_pieces),
		CASE(ucx_awaits_the_last_wqe_on_a_nonblocking_async_fd),
		CASE(valkey_spreads_its_queues_over_the_vectors),
		CASE(valkey_acknowledges_more_events_than_it_got),
		CASE(ceph_has_a_queue_of_30000_completions),
		CASE(ceph_routes_by_gid_0),
		CASE(nccl_and_brpc_load_the_verbs_by_name),
		CASE(charm_connects_by_lid_and_shares_a_receive_queue),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
