/* Behaviours that RDMA users tripped over in public bug reports. Each case
 * names the thread that prompted it. Any RDMA device should pass them all. */
#include "rig_cm.h"

/* openucx/ucx#5318: a write of no bytes touches no memory, so its key is not checked. */
static void empty_write_ignores_rkey(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ 0 });
	uint32_t bad_rkey = p->b.mr->rkey ^ 0x5a5a5a5a;
	uint64_t target = (uintptr_t)p->b.buf;

	rig_fill(p->a.buf, 8, 1);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, 0, target, bad_rkey);
	struct ibv_wc wc = rig_done("empty write with a bad rkey", p->a.scq, 1);
	CHECK_EQ("opcode", wc.opcode, IBV_WC_RDMA_WRITE);

	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 2, 1, target, bad_rkey);
	rig_expect("one-byte write with the same rkey", p->a.scq, 2, IBV_WC_REM_ACCESS_ERR);
	rig_check_blank("target", p->b.buf, RIG_BUF);
}

/* gpudirect/libgdsync#43: a UD receive starts with 40 bytes for the routing
 * header, whether or not one was sent, and byte_len counts them. */
static void ud_payload_follows_grh(void)
{
	enum { LEN = 100 };
	struct rig_pair *p = rig_ud_pair();

	rig_fill(p->a.buf, LEN, 2);
	rig_recv(&p->b, 1, 0, 512);
	rig_ud_send(&p->a, &p->b, 2, LEN);
	rig_done("UD send", p->a.scq, 2);
	struct ibv_wc wc = rig_done("UD receive", p->b.rcq, 1);
	CHECK_EQ("opcode", wc.opcode, IBV_WC_RECV);
	CHECK_EQ("byte_len", wc.byte_len, RIG_GRH + LEN);
	CHECK_EQ("src_qp", wc.src_qp, p->a.qp->qp_num);
	CHECK_EQ("IBV_WC_GRH flag", !!(wc.wc_flags & IBV_WC_GRH), p->b.dev->ethernet);
	rig_check_fill("payload at offset 40", p->b.buf + RIG_GRH, LEN, 2);
	rig_check_blank("memory after the receive buffer", p->b.buf + 512, RIG_BUF - 512);
}

/* ofiwg/libfabric#824: a full send queue is ENOMEM, not -ENOMEM or -1, and
 * bad_wr separates the requests that were taken from those that were not. */
static void full_send_queue_is_enomem(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .depth = 8 });
	int room = p->a.cap.max_send_wr, n = 2 * room + 16;
	struct ibv_send_wr *wr = MAKE(calloc(n, sizeof *wr)), *bad = NULL;
	struct ibv_sge sge = rig_sge(&p->a, 0, 8);

	/* The peer has no receives yet, so nothing can leave the queue. */
	for (int i = 0; i < n; i++)
		wr[i] = (struct ibv_send_wr){ .wr_id = i, .next = i + 1 < n ? &wr[i + 1] : NULL,
					      .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
					      .send_flags = IBV_SEND_SIGNALED };
	int rc = ibv_post_send(p->a.qp, wr, &bad);
	CHECK(rc, "posting %d requests to a queue of %d: expected ENOMEM, got 0", n, room);
	CHECK(bad >= wr && bad < wr + n, "bad_wr: expected a posted request, got %p", (void *)bad);
	int taken = bad - wr;
	CHECK(taken >= room, "bad_wr: expected request %d or later, got %d", room, taken);

	for (int i = 0; i < taken; i++) {
		rig_recv(&p->b, i, 0, 8);
		rig_done("receive for a request before bad_wr", p->b.rcq, i);
		rig_done("request before bad_wr", p->a.scq, i);
	}
	rig_recv(&p->b, taken, 0, 8);
	rig_expect_nothing("requests from bad_wr on", p->b.rcq);
	rig_send(&p->a, 1000, 8, 0);
	rig_done("send after the queue drained", p->a.scq, 1000);
	CHECK_EQ("ibv_post_send on a full queue (ENOMEM)", rc, ENOMEM);
}

/* ofiwg/libfabric#11643: remote addresses are virtual addresses, not offsets. */
static void remote_address_zero_is_refused(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ 0 });

	rig_fill(p->a.buf, 64, 3);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, 64, 0, p->b.mr->rkey);
	rig_expect("write to address 0", p->a.scq, 1, IBV_WC_REM_ACCESS_ERR);
	rig_check_blank("target", p->b.buf, RIG_BUF);
	CHECK_EQ("state of the requester (ERR)", rig_state(&p->a), IBV_QPS_ERR);
}

static void send_to_destroyed_qp(const char *what, int retry_cnt)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .retry_cnt = retry_cnt });

	rig_recv(&p->b, 1, 0, 64);
	rig_send(&p->a, 2, 64, 0);
	rig_done("send while the peer exists", p->a.scq, 2);
	MUST(ibv_destroy_qp(p->b.qp));

	rig_send(&p->a, 3, 64, 0);
	rig_send(&p->a, 4, 64, 0);
	rig_expect(what, p->a.scq, 3, IBV_WC_RETRY_EXC_ERR);
	rig_expect("the send behind it", p->a.scq, 4, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ("state of the sender (ERR)", rig_state(&p->a), IBV_QPS_ERR);
}

/* NVIDIA/nccl#902: the well-known "completion with error 12". Only for rnr_retry
 * does 7 mean forever. Soft-RoCE in Linux 6.12 reads retry_cnt that way too, and
 * so fails the second half. */
static void vanished_peer_exceeds_retries(void)
{
	send_to_destroyed_qp("send to a destroyed QP with retry_cnt 6", 6);
	send_to_destroyed_qp("send to a destroyed QP with retry_cnt 7", 7);
}

/* apache/brpc#3132: an unsolicited message neither fires nor disarms the CQ. */
static void solicited_arming_skips_plain_sends(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .channel = 1 });

	rig_recv(&p->b, 1, 0, 64);
	rig_recv(&p->b, 2, 64, 64);
	MUST(ibv_req_notify_cq(p->b.rcq, 1));

	rig_send(&p->a, 3, 64, 0);
	rig_done("plain send", p->a.scq, 3);
	rig_done("plain receive", p->b.rcq, 1);
	rig_no_cq_event("plain message", &p->b);

	rig_send(&p->a, 4, 64, IBV_SEND_SOLICITED);
	rig_cq_event("solicited message", &p->b);
	ibv_ack_cq_events(p->b.rcq, 1);
	rig_done("solicited receive", p->b.rcq, 2);
}

static int destroy_cq(void *cq)
{
	return ibv_destroy_cq(cq);
}

/* openucx/ucx#1039: every event taken must be acknowledged before its CQ can go. */
static void destroy_cq_waits_for_ack(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .channel = 1 });
	struct rig_call call = { .name = "ibv_destroy_cq", .fn = destroy_cq, .arg = p->b.rcq };

	rig_recv(&p->b, 1, 0, 64);
	MUST(ibv_req_notify_cq(p->b.rcq, 0));
	rig_send(&p->a, 2, 64, 0);
	rig_done("send", p->a.scq, 2);
	rig_cq_event("message", &p->b);
	rig_done("receive", p->b.rcq, 1);
	MUST(ibv_destroy_qp(p->b.qp));

	rig_call_blocks(&call);
	ibv_ack_cq_events(p->b.rcq, 1);
	rig_call_returns(&call);
}

/* linux-rdma/perftest#393: Ethernet has no LIDs, so a route needs a GRH there. */
static void rtr_without_grh_depends_on_link(void)
{
	struct rig_pair *p = rig_pair(IBV_QPT_RC, (struct rig_opts){ 0 });
	struct rig_addr to = rig_addr_of(&p->b);
	int rc = rig_try_rtr(&p->a, to, (struct ibv_ah_attr){ .dlid = to.lid, .port_num = RIG_PORT });

	if (p->a.dev->ethernet) {
		CHECK_EQ("RTR without a GRH on Ethernet (EINVAL)", rc, EINVAL);
		CHECK_EQ("state after the refusal (INIT)", rig_state(&p->a), IBV_QPS_INIT);
		MUST(rig_try_rtr(&p->a, to, rig_route(p->a.dev, to)));
	} else {
		CHECK_EQ("RTR without a GRH on InfiniBand", rc, 0);
	}
	CHECK_EQ("final state (RTR)", rig_state(&p->a), IBV_QPS_RTR);
}

/* pmem/rpma#184: InfiniBand and RoCE carry 56 bytes with a request and 196 with a reply. */
static void cm_private_data_limits(void)
{
	enum { ASK = 56, ANSWER = 196 };
	struct rig_end server, client, greedy;
	struct rdma_conn_param param = rig_cm_param();
	struct sockaddr_in addr = rig_cm_listen(&server);
	struct rdma_cm_event *ev;
	uint8_t data[ANSWER];

	rig_cm_resolve(&client, addr);
	rig_fill(data, ASK, 4);
	param.private_data = data;
	param.private_data_len = ASK;
	MUST(rdma_connect(client.id, &param));
	ev = rig_cm_request(&server);
	rig_check_private("private data of the request", ev, ASK, 4);
	MUST(rdma_ack_cm_event(ev));

	rig_fill(data, ANSWER, 5);
	param.private_data_len = ANSWER;
	MUST(rdma_accept(server.id, &param));
	ev = rig_cm_event(&client, RDMA_CM_EVENT_ESTABLISHED);
	rig_check_private("private data of the reply", ev, ANSWER, 5);
	MUST(rdma_ack_cm_event(ev));
	rig_cm_await(&server, RDMA_CM_EVENT_ESTABLISHED);

	rig_cm_resolve(&greedy, addr);
	param.private_data_len = ASK + 1;
	errno = 0;
	int rc = rdma_connect(greedy.id, &param);
	CHECK(rc == -1 && errno == EINVAL,
	      "rdma_connect with 57 bytes: expected -1 and EINVAL, got %d and errno %d", rc, errno);
}

static int destroy_id(void *id)
{
	return rdma_destroy_id(id);
}

/* linux-rdma/perftest#60: every event taken must be acknowledged before its id can go. */
static void destroy_id_waits_for_ack(void)
{
	struct rig_end server, client;
	struct sockaddr_in addr = rig_cm_listen(&server);

	rig_cm_create(&client);
	MUST(rdma_resolve_addr(client.id, NULL, (struct sockaddr *)&addr, 2000));
	struct rdma_cm_event *ev = rig_cm_event(&client, RDMA_CM_EVENT_ADDR_RESOLVED);
	struct rig_call call = { .name = "rdma_destroy_id", .fn = destroy_id, .arg = client.id };

	rig_call_blocks(&call);
	MUST(rdma_ack_cm_event(ev));
	rig_call_returns(&call);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(empty_write_ignores_rkey),
		CASE(ud_payload_follows_grh),
		CASE(full_send_queue_is_enomem),
		CASE(remote_address_zero_is_refused),
		CASE(vanished_peer_exceeds_retries),
		CASE(solicited_arming_skips_plain_sends),
		CASE(destroy_cq_waits_for_ack),
		CASE(rtr_without_grh_depends_on_link),
		CASE(cm_private_data_limits),
		CASE(destroy_id_waits_for_ack),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
