/* The default limits that a machine can hold are reached in full. Past each comes an errno, and then room again. */
#include "rig_cm.h"

#include <fcntl.h>

enum { XRC_TARGETS = 16384, EPHEMERAL_PORTS = 60999 - 32768 + 1 };

static struct rig_dev *dev;
static struct ibv_device_attr max;

static void start(void)
{
	dev = MAKE(calloc(1, sizeof *dev));
	dev->ctx = MAKE(rdma_get_devices(NULL))[0];
	dev->pd = MAKE(ibv_alloc_pd(dev->ctx));
	MUST(ibv_query_device(dev->ctx, &max));
}

static void queue_pairs(void)
{
	start();
	struct ibv_cq *cq = MAKE(ibv_create_cq(dev->ctx, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	EXHAUSTS(max.max_qp, ibv_create_qp(dev->pd, &init), ibv_destroy_qp);
}

/* Windows are quicker to make than regions, and have their keys from the same table. */
static void keys(void)
{
	static char byte;
	start();
	for (int i = 1; i < max.max_mr; i++)
		MAKE(ibv_alloc_mw(dev->pd, IBV_MW_TYPE_1));
	EXHAUSTS(1, ibv_reg_mr(dev->pd, &byte, 1, 0), ibv_dereg_mr);
}

static void shared_queues(void)
{
	start();
	EXHAUSTS(max.max_srq, ibv_create_srq(dev->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }),
		 ibv_destroy_srq);
}

static int is_iwarp(void)
{
	return dev->ctx->device->transport_type == IBV_TRANSPORT_IWARP;
}

static void xrc_targets(void)
{
	start();
	struct ibv_xrcd_init_attr shared = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	if (is_iwarp()) {
		FAILS(ibv_open_xrcd(dev->ctx, &shared), NULL, EOPNOTSUPP);
		return;
	}
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = MAKE(ibv_open_xrcd(dev->ctx, &shared)) };
	EXHAUSTS(XRC_TARGETS, ibv_create_qp_ex(dev->ctx, &init), ibv_destroy_qp);
}

static void multicast_attachments(void)
{
	start();
	struct ibv_cq *cq = MAKE(ibv_create_cq(dev->ctx, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD };
	union ibv_gid group = { .raw = { 0xff, 0x12 } };
	if (is_iwarp()) {
		FAILS(ibv_create_qp(dev->pd, &init), NULL, EOPNOTSUPP);
		return;
	}
	struct ibv_qp *last = NULL, *further = MAKE(ibv_create_qp(dev->pd, &init));
	for (int i = 0; i < max.max_mcast_qp_attach; i++)
		MUST(ibv_attach_mcast(last = MAKE(ibv_create_qp(dev->pd, &init)), &group, 0xc001));
	REFUSED(ibv_attach_mcast(further, &group, 0xc001), ENOMEM);
	MUST(ibv_detach_mcast(last, &group, 0xc001));
	MUST(ibv_attach_mcast(further, &group, 0xc001));
}

static void ports(void)
{
	struct rdma_event_channel *events = MAKE(rdma_create_event_channel());
	struct sockaddr_in address = rig_case_addr();
	struct rdma_cm_id *last = NULL, *id;
	for (int i = 0; i < EPHEMERAL_PORTS; i++) {
		MUST(rdma_create_id(events, &last, NULL, RDMA_PS_TCP));
		MUST(rdma_bind_addr(last, SA(address)));
	}
	MUST(rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	FAILS(rdma_bind_addr(id, SA(address)), -1, EADDRNOTAVAIL);
	MUST(rdma_destroy_id(last));
	MUST(rdma_bind_addr(id, SA(address)));
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(queue_pairs),
		CASE(keys),
		CASE(shared_queues),
		CASE(xrc_targets),
		CASE(multicast_attachments),
		CASE(ports),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
