/* Each limit that the device reports can be reached and not passed. The limits must be small. */
#include "rig.h"

enum { PAGE = 4096, LOCKED_PAGES = 16, INLINE = 48 }; /* what no query tells */

static struct rig_dev *dev;
static struct ibv_device_attr_ex ex;
static struct ibv_device_attr *const max = &ex.orig_attr;
static char *pages;

static struct ibv_cq *start(void)
{
	dev = rig_open();
	MUST(ibv_query_device_ex(dev->ctx, NULL, &ex));
	pages = MAKE(aligned_alloc(PAGE, 2 * LOCKED_PAGES * PAGE));
	return MAKE(ibv_create_cq(dev->ctx, max->max_cqe, NULL, NULL, 0));
}

static struct ibv_qp *qp_with(struct ibv_cq *cq, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = cap };
	return ibv_create_qp(dev->pd, &init);
}

static struct ibv_srq *srq_with(uint32_t requests, uint32_t sges)
{
	struct ibv_srq_init_attr init = { .attr = { requests, sges, 0 } };
	return ibv_create_srq(dev->pd, &init);
}

static void numbers_of_objects(void)
{
	struct ibv_cq *cq = start();
	struct ibv_ah_attr route = rig_route(dev, (struct rig_addr){ .gid = dev->gid, .lid = dev->port.lid });

	EXHAUSTS(max->max_pd - 1, ibv_alloc_pd(dev->ctx), ibv_dealloc_pd);
	EXHAUSTS(max->max_cq - 1, ibv_create_cq(dev->ctx, 1, NULL, NULL, 0), ibv_destroy_cq);
	EXHAUSTS(max->max_qp, qp_with(cq, IBV_QPT_RC, (struct ibv_qp_cap){ 0 }), ibv_destroy_qp);
	EXHAUSTS(max->max_mr, ibv_reg_mr(dev->pd, pages, 1, 0), ibv_dereg_mr);
	EXHAUSTS(max->max_mw, ibv_alloc_mw(dev->pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
	EXHAUSTS(max->max_ah, ibv_create_ah(dev->pd, &route), ibv_destroy_ah);
	EXHAUSTS(max->max_srq, srq_with(1, 1), ibv_destroy_srq);
	EXHAUSTS((int)ex.max_dm_size / 64, ibv_alloc_dm(dev->ctx, &(struct ibv_alloc_dm_attr){ .length = 64 }),
		 ibv_free_dm);
}

static void sizes_of_queues(void)
{
	struct ibv_cq *cq = start();
	const struct ibv_qp_cap most = { max->max_qp_wr, max->max_qp_wr, max->max_sge, max->max_sge, INLINE };
	struct ibv_qp_cap over[] = { most, most, most, most, most };

	over[0].max_send_wr++, over[1].max_recv_wr++, over[2].max_send_sge++, over[3].max_recv_sge++;
	over[4].max_inline_data++;
	MAKE(qp_with(cq, IBV_QPT_RC, most));
	for (size_t i = 0; i < COUNT(over); i++)
		FAILS(qp_with(cq, IBV_QPT_RC, over[i]), NULL, EINVAL);
	MAKE(srq_with(max->max_srq_wr, max->max_srq_sge));
	FAILS(srq_with(max->max_srq_wr + 1, 1), NULL, EINVAL);
	FAILS(srq_with(1, max->max_srq_sge + 1), NULL, EINVAL);
	FAILS(ibv_create_cq(dev->ctx, max->max_cqe + 1, NULL, NULL, 0), NULL, EINVAL);
	REFUSED(ibv_resize_cq(cq, max->max_cqe + 1), EINVAL);
	FAILS(ibv_create_cq(dev->ctx, 1, NULL, NULL, dev->ctx->num_comp_vectors), NULL, EINVAL);
}

static void locked_memory_counts_whole_pages_again_for_each_region(void)
{
	start();
	FAILS(ibv_reg_mr(dev->pd, pages, max->max_mr_size + 1, 0), NULL, EINVAL);
	int first = max->max_mr_size / PAGE, rest = LOCKED_PAGES - first - 2;
	struct ibv_mr *large = MAKE(ibv_reg_mr(dev->pd, pages, max->max_mr_size, 0));
	MAKE(ibv_reg_mr(dev->pd, pages + PAGE - 1, 2, 0));
	FAILS(ibv_reg_mr(dev->pd, pages, rest * PAGE + 1, 0), NULL, ENOMEM);
	struct ibv_mr *last = MAKE(ibv_reg_mr(dev->pd, pages, rest * PAGE, 0));
	FAILS(ibv_reg_mr(dev->pd, pages, 1, 0), NULL, ENOMEM);
	MUST(ibv_dereg_mr(MAKE(ibv_reg_mr(dev->pd, pages, PAGE, IBV_ACCESS_ON_DEMAND))));

	const int move = IBV_REREG_MR_CHANGE_TRANSLATION;
	CHECK(ibv_rereg_mr(last, move, NULL, pages, (rest + 1) * PAGE, 0), "expected growth to fail");
	MUST(ibv_rereg_mr(large, move, NULL, pages, (first - 1) * PAGE, 0));
	MUST(ibv_dereg_mr(MAKE(ibv_reg_mr(dev->pd, pages, 1, 0))));
	MUST(ibv_dereg_mr(last));
	MAKE(ibv_reg_mr(dev->pd, pages, (rest + 1) * PAGE, 0));
}

static void attributes_of_a_connection(void)
{
	start();
	struct rig_end e;
	rig_create(&e, dev, IBV_QPT_RC, (struct rig_opts){ 0 });
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .ah_attr = rig_route(dev, rig_addr_of(&e)),
				    .dest_qp_num = e.qp->qp_num, .path_mtu = dev->port.active_mtu + 1,
				    .max_dest_rd_atomic = max->max_qp_rd_atom,
				    .max_rd_atomic = max->max_qp_init_rd_atom + 1 };
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

	REFUSED(ibv_modify_qp(e.qp, &attr, mask), EINVAL);
	attr.path_mtu--, attr.max_dest_rd_atomic++;
	REFUSED(ibv_modify_qp(e.qp, &attr, mask), EINVAL);
	attr.max_dest_rd_atomic--;
	MUST(ibv_modify_qp(e.qp, &attr, mask));
	attr.qp_state = IBV_QPS_RTS;
	mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	       IBV_QP_RNR_RETRY;
	REFUSED(ibv_modify_qp(e.qp, &attr, mask), EINVAL);
	attr.max_rd_atomic--;
	MUST(ibv_modify_qp(e.qp, &attr, mask));
}

static void sizes_of_requests(void)
{
	start();
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .sges = max->max_sge });
	struct ibv_sge sges[max->max_sge];
	struct ibv_send_wr *bad, read = { .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED,
					  .sg_list = sges, .num_sge = max->max_sge_rd + 1,
					  .wr.rdma = { (uintptr_t)p->b.buf, p->b.mr->rkey } };

	for (int i = 0; i < max->max_sge; i++)
		sges[i] = rig_sge(&p->a, i, 1);
	REFUSED(ibv_post_send(p->a.qp, &read, &bad), EINVAL);
	read.num_sge--;
	MUST(ibv_post_send(p->a.qp, &read, &bad));
	rig_done("the widest read", p->a.scq, 0);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, dev->port.max_msg_sz, (uintptr_t)p->b.buf, p->b.mr->rkey);
	rig_done("the longest write", p->a.scq, 1);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 2, dev->port.max_msg_sz + 1, (uintptr_t)p->b.buf, p->b.mr->rkey);
	rig_expect("a longer one", p->a.scq, 2, IBV_WC_LOC_LEN_ERR);
}

static void multicast_groups(void)
{
	struct ibv_cq *cq = start();
	struct ibv_qp *qps[max->max_mcast_qp_attach + 1];
	union ibv_gid group = { .raw = { 0xff, 0x12 } }, other = group;
	int last = max->max_mcast_qp_attach;

	for (int i = 0; i <= last; i++) {
		qps[i] = MAKE(qp_with(cq, IBV_QPT_UD, (struct ibv_qp_cap){ 0 }));
		REFUSED(ibv_attach_mcast(qps[i], &group, 0xc001), i < last ? 0 : ENOMEM);
	}
	MUST(ibv_detach_mcast(qps[0], &group, 0xc001));
	MUST(ibv_attach_mcast(qps[last], &group, 0xc001));
	for (other.raw[15] = 1; other.raw[15] < max->max_mcast_grp; other.raw[15]++)
		MUST(ibv_attach_mcast(qps[0], &other, 0xc001));
	REFUSED(ibv_attach_mcast(qps[0], &other, 0xc001), ENOMEM);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(numbers_of_objects),
		CASE(sizes_of_queues),
		CASE(locked_memory_counts_whole_pages_again_for_each_region),
		CASE(attributes_of_a_connection),
		CASE(sizes_of_requests),
		CASE(multicast_groups),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
