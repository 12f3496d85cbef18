/* What goes in through the C structs comes out again in the right fields. */
#include "rig.h"

#include <limits.h>

/* Exported, but no longer declared by the headers. */
const char *ibv_get_sysfs_path(void);

static const struct rig_opts plain;

static void the_device_describes_itself_consistently(void)
{
	int count = -1;
	struct ibv_device **list = MAKE(ibv_get_device_list(&count));
	struct rig_dev *d = rig_open();
	struct ibv_device_attr attr;
	struct ibv_device_attr_ex extended;

	CHECK(count == 1 && !list[1], "expected one device, got %d", count);
	CHECK(!strcmp(ibv_get_device_name(list[0]), d->ctx->device->name), "expected one name");
	MUST(ibv_query_device(d->ctx, &attr));
	MUST(ibv_query_device_ex(d->ctx, NULL, &extended));
	CHECK(attr.node_guid && attr.node_guid == ibv_get_device_guid(list[0]), "expected one GUID");
	CHECK_EQ("max_qp_wr", extended.orig_attr.max_qp_wr, attr.max_qp_wr);
	CHECK_EQ("phys_port_cnt_ex", extended.phys_port_cnt_ex, attr.phys_port_cnt);
	CHECK_EQ("the port's state", d->port.state, IBV_PORT_ACTIVE);

	union ibv_gid gid;
	struct ibv_gid_entry entry, table[16];
	MUST(ibv_query_gid(d->ctx, RIG_PORT, 0, &gid));
	MUST(ibv_query_gid_ex(d->ctx, RIG_PORT, 0, &entry, 0));
	CHECK(ibv_query_gid_table(d->ctx, table, COUNT(table), 0) > 0, "expected a GID table");
	CHECK(!memcmp(&gid, &entry.gid, sizeof gid) && !memcmp(&entry, table, sizeof entry), "expected one GID 0");
	CHECK_EQ("the GID's prefix", be64toh(gid.global.subnet_prefix), 0xfe80ull << 48);
	CHECK_EQ("the GID's port", entry.port_num, RIG_PORT);

	__be16 pkey;
	MUST(ibv_query_pkey(d->ctx, RIG_PORT, 0, &pkey));
	CHECK_EQ("the default P_Key", pkey, 0xffff);
	CHECK_EQ("its index", ibv_get_pkey_index(d->ctx, RIG_PORT, pkey), 0);
}

static void check_file(const char *directory, const char *name, const char *expected)
{
	char path[PATH_MAX], text[64];
	snprintf(path, sizeof path, "%s/%s", directory, name);
	MAKE(fgets(text, sizeof text, MAKE(fopen(path, "r"))));
	text[strcspn(text, "\n")] = 0;
	CHECK(!strcmp(text, expected), "%s: expected '%s', got '%s'", path, expected, text);
}

static void the_device_paths_lead_to_its_sysfs_files(void)
{
	struct rig_dev *d = rig_open();
	struct ibv_device *device = d->ctx->device;
	char text[128];

	check_file(device->dev_path, "ibdev", device->name);
	snprintf(text, sizeof text, "class/infiniband_verbs/%s/ibdev", device->dev_name);
	check_file(ibv_get_sysfs_path(), text, device->name);
	snprintf(text, sizeof text, "0x%x", d->port.lid);
	check_file(device->ibdev_path, "ports/1/lid", text);
	snprintf(text, sizeof text, "0x%08x", d->port.port_cap_flags);
	check_file(device->ibdev_path, "ports/1/cap_mask", text);
}

/* A program that finds ibv_query_port with dlsym may have been built when the struct was shorter. */
static void the_exported_query_port_fills_only_the_old_struct(void)
{
	struct rig_dev *d = rig_open();
	struct ibv_port_attr port;
	size_t old_size = offsetof(struct ibv_port_attr, port_cap_flags2);

	memset(&port, RIG_BLANK, sizeof port);
	MUST((ibv_query_port)(d->ctx, RIG_PORT, (struct _compat_ibv_port_attr *)&port));
	CHECK(!memcmp(&port, &d->port, old_size), "expected the same attributes from both calls");
	rig_check_blank("the newer fields", (uint8_t *)&port + old_size, sizeof port - old_size);
}

static void a_queue_pair_returns_its_attributes(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .depth = 20, .sges = 3, .retry_cnt = 5 });
	struct rig_addr peer = rig_addr_of(&p->b);
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	MUST(ibv_query_qp(p->a.qp, &attr, ~0, &init));
	CHECK_EQ("qp_state", attr.qp_state, IBV_QPS_RTS);
	CHECK_EQ("path_mtu", attr.path_mtu, IBV_MTU_1024);
	CHECK_EQ("dest_qp_num", attr.dest_qp_num, peer.qpn);
	CHECK_EQ("rq_psn", attr.rq_psn, peer.psn);
	CHECK_EQ("sq_psn", attr.sq_psn, rig_addr_of(&p->a).psn);
	CHECK_EQ("qp_access_flags", attr.qp_access_flags, RIG_REMOTE);
	CHECK_EQ("dlid", attr.ah_attr.dlid, peer.lid);
	CHECK_EQ("port_num", attr.port_num, RIG_PORT);
	CHECK_EQ("timeout", attr.timeout, 14);
	CHECK_EQ("retry_cnt", attr.retry_cnt, 5);
	CHECK_EQ("rnr_retry", attr.rnr_retry, RIG_RNR_FOREVER);
	CHECK_EQ("min_rnr_timer", attr.min_rnr_timer, 20);
	CHECK_EQ("max_rd_atomic", attr.max_rd_atomic, 1);
	CHECK(p->a.cap.max_send_wr >= 20 && p->a.cap.max_recv_sge >= 3, "expected at least what was asked for");
	CHECK(!memcmp(&attr.cap, &p->a.cap, sizeof attr.cap) && !memcmp(&init.cap, &p->a.cap, sizeof init.cap),
	      "expected the capacities that creation granted");
	CHECK(init.send_cq == p->a.scq && init.recv_cq == p->a.rcq && init.qp_type == IBV_QPT_RC,
	      "expected the queues and type of creation");
}

static void a_chain_gathers_scatters_and_carries_immediate_data(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .sges = 2 });
	struct ibv_sge from[] = { rig_sge(&p->a, 0, 30), rig_sge(&p->a, 30, 70) };
	struct ibv_sge into[] = { rig_sge(&p->b, 0, 55), rig_sge(&p->b, 55, 200) };
	struct ibv_recv_wr second_recv = { .wr_id = 2 }, *bad_recv;
	struct ibv_recv_wr recv = { .wr_id = 1, .next = &second_recv, .sg_list = into, .num_sge = 2 };
	struct ibv_send_wr write = {
		.wr_id = 4, .sg_list = from, .num_sge = 2, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data = htonl(0x05060708), .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)p->b.buf + 1000, p->b.mr->rkey },
	};
	struct ibv_send_wr send = { .wr_id = 3, .next = &write, .sg_list = from, .num_sge = 2,
				    .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(0x01020304) }, *bad;

	rig_fill(p->a.buf, 100, 1);
	MUST(ibv_post_recv(p->b.qp, &recv, &bad_recv));
	MUST(ibv_post_send(p->a.qp, &send, &bad));
	CHECK_EQ("opcode", rig_done("the signalled write", p->a.scq, 4).opcode, IBV_WC_RDMA_WRITE);

	struct ibv_wc wc[3];
	CHECK_EQ("receives polled at once", ibv_poll_cq(p->b.rcq, 3, wc), 2);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ("wr_id", wc[i].wr_id, i + 1);
		CHECK_EQ("opcode", wc[i].opcode, i ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
		CHECK_EQ("imm_data", ntohl(wc[i].imm_data), i ? 0x05060708 : 0x01020304);
		CHECK_EQ("wc_flags", wc[i].wc_flags, IBV_WC_WITH_IMM);
		CHECK_EQ("byte_len", wc[i].byte_len, 100);
		CHECK_EQ("qp_num", wc[i].qp_num, p->b.qp->qp_num);
		rig_check_fill("the bytes", p->b.buf + 1000 * i, 100, 1);
	}
}

static void a_region_answers_to_its_iova(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	uint64_t iova = 0x7000000; /* with the buffer's offset in a page */
	struct ibv_mr *mr = MAKE(ibv_reg_mr_iova(p->b.dev->pd, p->b.buf, RIG_BUF, iova, RIG_ACCESS));

	CHECK(mr->addr == p->b.buf && mr->length == RIG_BUF && mr->pd == p->b.dev->pd, "expected the region's fields");
	rig_fill(p->a.buf, 64, 1);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, 64, iova + 100, mr->rkey);
	rig_done("a write to the iova", p->a.scq, 1);
	rig_check_fill("the target", p->b.buf + 100, 64, 1);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 2, 64, (uintptr_t)p->b.buf, mr->rkey);
	rig_expect("a write to the virtual address", p->a.scq, 2, IBV_WC_REM_ACCESS_ERR);
}

static void reply_to_datagram(int global)
{
	struct rig_pair *p = rig_ud_pair();
	struct rig_dev *d = p->a.dev;
	struct ibv_ah_attr route = rig_route(d, rig_addr_of(&p->b)), back;

	route.is_global = global;
	route.grh = (struct ibv_global_route){ .flow_label = 0x12345, .traffic_class = 0x60, .hop_limit = 9 };
	MUST(ibv_query_gid(d->ctx, RIG_PORT, 0, &route.grh.dgid));
	p->a.ah = MAKE(ibv_create_ah(d->pd, &route));
	rig_recv(&p->a, 1, 1024, 512);
	rig_recv(&p->b, 2, 1024, 512);
	rig_ud_send(&p->a, &p->b, 3, 8);
	struct ibv_wc wc = rig_done("the question", p->b.rcq, 2);
	struct ibv_grh *grh = global ? (struct ibv_grh *)(p->b.buf + 1024) : NULL;

	MUST(ibv_init_ah_from_wc(d->ctx, RIG_PORT, &wc, grh, &back));
	CHECK_EQ("dlid", back.dlid, d->port.lid);
	CHECK_EQ("is_global", back.is_global, global);
	if (global) {
		CHECK(!memcmp(&back.grh.dgid, &route.grh.dgid, sizeof back.grh.dgid), "expected the sender's GID");
		CHECK_EQ("flow_label", back.grh.flow_label, 0x12345);
		CHECK_EQ("traffic_class", back.grh.traffic_class, 0x60);
	}
	p->b.ah = MAKE(ibv_create_ah_from_wc(d->pd, &wc, grh, RIG_PORT));
	rig_ud_send(&p->b, &p->a, 4, 8);
	CHECK_EQ("src_qp", rig_done("the answer", p->a.rcq, 1).src_qp, p->b.qp->qp_num);
}

static void a_datagram_can_be_answered_by_lid(void)
{
	reply_to_datagram(0);
}

static void a_datagram_can_be_answered_by_gid(void)
{
	reply_to_datagram(1);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(the_device_describes_itself_consistently),
		CASE(the_device_paths_lead_to_its_sysfs_files),
		CASE(the_exported_query_port_fills_only_the_old_struct),
		CASE(a_queue_pair_returns_its_attributes),
		CASE(a_chain_gathers_scatters_and_carries_immediate_data),
		CASE(a_region_answers_to_its_iova),
		CASE(a_datagram_can_be_answered_by_lid),
		CASE(a_datagram_can_be_answered_by_gid),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
