/* XRC domains, queues and targets, within a process and across processes. */
#include "rig.h"

#include <fcntl.h>

static struct ibv_xrcd *open_domain(struct rig_dev *d, int fd, int oflags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, oflags };
	return ibv_open_xrcd(d->ctx, &attr);
}

static struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = number, .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV,
	};
	return ibv_open_qp(xrcd->context, &attr);
}

static struct rig_end new_target(struct rig_dev *d, struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };
	struct rig_end e = { .dev = d, .qp = MAKE(ibv_create_qp_ex(d->ctx, &init)) };
	rig_init(&e);
	return e;
}

static struct rig_end new_sender(struct rig_dev *d)
{
	struct rig_end e = { .dev = d, .opts.retry_cnt = 1 };
	struct ibv_qp_init_attr init = rig_furnish(&e, d->pd, IBV_QPT_XRC_SEND);
	init.recv_cq = NULL;
	e.qp = MAKE(ibv_create_qp(d->pd, &init));
	rig_init(&e);
	return e;
}

/* An end that has an XRC queue and no queue pair. */
static struct rig_end new_queue(struct rig_dev *d, struct ibv_xrcd *xrcd)
{
	struct rig_end e = { .dev = d };
	rig_furnish(&e, d->pd, IBV_QPT_XRC_RECV);
	struct ibv_srq_init_attr_ex init = {
		.attr = { 8, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = d->pd, .xrcd = xrcd, .cq = e.rcq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
	};
	e.srq = MAKE(ibv_create_srq_ex(d->ctx, &init));
	return e;
}

static void connect_target(struct rig_end *target, struct rig_addr sender)
{
	MUST(rig_try_rtr(target, sender, rig_route(target->dev, sender)));
}

static void post_to(struct rig_end *sender, struct rig_end *queue, struct ibv_send_wr wr, uint32_t len)
{
	MUST(ibv_get_srq_num(queue->srq, &wr.qp_type.xrc.remote_srqn));
	rig_post(sender, wr, len);
}

static void check_delivery(struct rig_end *sender, struct rig_end *target, struct rig_end *queue, int id)
{
	rig_recv(queue, id, 0, RIG_BUF);
	rig_fill(sender->buf, 9000, id);
	post_to(sender, queue, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND }, 9000);
	rig_done("the send", sender->scq, id);
	CHECK_EQ("qp_num", rig_done("the receive", queue->rcq, id).qp_num, target->qp->qp_num);
	rig_check_fill("the bytes", queue->buf, 9000, id);
}

struct link { struct ibv_xrcd *xrcd; struct rig_end sender, target, queue; };

static struct link new_link(void)
{
	struct rig_dev *d = rig_open();
	struct ibv_xrcd *xrcd = MAKE(open_domain(d, -1, O_CREAT));
	struct link l = { xrcd, new_sender(d), new_target(d, xrcd), new_queue(d, xrcd) };

	connect_target(&l.target, rig_addr_of(&l.sender));
	rig_connect(&l.sender, rig_addr_of(&l.target));
	return l;
}

static void one_connection_reaches_several_queues(void)
{
	struct link l = new_link();
	struct rig_end other = new_queue(l.queue.dev, l.xrcd);

	for (int i = 0; i < 6; i++)
		check_delivery(&l.sender, &l.target, i % 2 ? &other : &l.queue, i);
	struct ibv_qp_attr attr = rig_query(&l.target, IBV_QP_STATE | IBV_QP_DEST_QPN);
	CHECK_EQ("the target's state", attr.qp_state, IBV_QPS_RTR);
	CHECK_EQ("the target's peer", attr.dest_qp_num, l.sender.qp->qp_num);

	MUST(ibv_destroy_qp(l.target.qp));
	MUST(ibv_destroy_srq(other.srq));
	REFUSED(ibv_close_xrcd(l.xrcd), EBUSY);
	REFUSED(ibv_destroy_cq(l.queue.rcq), EBUSY);
	MUST(ibv_destroy_srq(l.queue.srq));
	MUST(ibv_destroy_cq(l.queue.rcq));
	MUST(ibv_close_xrcd(l.xrcd));
}

/* The messages are longer than any ring, and come from two processes, so their parts alternate. */
static void long_messages_of_two_connections_share_a_queue(void)
{
	enum { LONG = 4 << 20, SENDERS = 2 };
	int file = fileno(MAKE(tmpfile())), numbers[2], index = 0;
	uint32_t number;

	MUST(pipe(numbers));
	while (index < SENDERS && rig_fork())
		index++;
	struct rig_dev *d = rig_open();
	struct ibv_xrcd *xrcd = MAKE(open_domain(d, file, O_CREAT));
	struct ibv_mr *mr = MAKE(ibv_reg_mr(d->pd, MAKE(malloc(SENDERS * LONG)), SENDERS * LONG, RIG_ACCESS));
	if (index < SENDERS) {
		struct rig_end sender = new_sender(d), target = new_target(d, xrcd);
		connect_target(&target, rig_addr_of(&sender));
		rig_connect(&sender, rig_addr_of(&target));
		rig_fill(mr->addr, LONG, target.qp->qp_num);
		MUST(read(numbers[0], &number, sizeof number) != sizeof number);
		struct ibv_sge sge = { (uintptr_t)mr->addr, LONG, mr->lkey };
		struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
					  .send_flags = IBV_SEND_SIGNALED, .qp_type.xrc.remote_srqn = number }, *bad;
		MUST(ibv_post_send(sender.qp, &wr, &bad));
		rig_done("the send", sender.scq, 0);
		_exit(0);
	}
	struct rig_end queue = new_queue(d, xrcd);
	for (int i = 0; i < SENDERS; i++) {
		struct ibv_sge sge = { (uintptr_t)mr->addr + i * LONG, LONG, mr->lkey };
		struct ibv_recv_wr wr = { .wr_id = sge.addr, .sg_list = &sge, .num_sge = 1 }, *bad;
		MUST(ibv_post_srq_recv(queue.srq, &wr, &bad));
	}
	MUST(ibv_get_srq_num(queue.srq, &number));
	for (int i = 0; i < SENDERS; i++)
		MUST(write(numbers[1], &number, sizeof number) != sizeof number);
	for (int i = 0; i < SENDERS; i++) {
		struct ibv_wc wc;
		CHECK(rig_poll(queue.rcq, &wc) && !wc.status && wc.byte_len == LONG, "expected a whole message");
		rig_check_fill("the message", (void *)wc.wr_id, LONG, wc.qp_num);
	}
	while (wait(NULL) > 0)
		continue;
}

static void one_sided_requests_use_the_domain_of_the_queue(void)
{
	struct link l = new_link();
	uint64_t there = (uintptr_t)l.queue.buf, *word = (uint64_t *)l.queue.buf;
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { there, l.queue.mr->rkey } };

	rig_fill(l.sender.buf, 5000, 1);
	post_to(&l.sender, &l.queue, wr, 5000);
	rig_done("the write", l.sender.scq, 0);
	rig_check_fill("what was written", l.queue.buf, 5000, 1);
	rig_fill(l.queue.buf, 5000, 2);
	wr.opcode = IBV_WR_RDMA_READ;
	post_to(&l.sender, &l.queue, wr, 5000);
	rig_done("the read", l.sender.scq, 0);
	rig_check_fill("what was read", l.sender.buf, 5000, 2);
	*word = 40;
	post_to(&l.sender, &l.queue, (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
							   .wr.atomic = { there, 2, 0, l.queue.mr->rkey } }, 8);
	rig_done("the addition", l.sender.scq, 0);
	CHECK_EQ("the sum", *word, 42);

	wr.wr.rdma.rkey = MAKE(ibv_reg_mr(MAKE(ibv_alloc_pd(l.xrcd->context)), word, 8, RIG_ACCESS))->rkey;
	post_to(&l.sender, &l.queue, wr, 8);
	rig_expect("a key of another domain", l.sender.scq, 0, IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ("the target's state", rig_state(&l.target), IBV_QPS_ERR);
}

static void a_queue_of_another_domain_is_refused(void)
{
	struct link l = new_link();
	struct rig_end stranger = new_queue(l.queue.dev, MAKE(open_domain(l.queue.dev, -1, O_CREAT)));

	rig_recv(&stranger, 1, 0, 8);
	post_to(&l.sender, &stranger, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 8);
	rig_expect("the send", l.sender.scq, 0, IBV_WC_REM_INV_REQ_ERR);
	rig_expect_nothing("the stranger", stranger.rcq);
}

static void xrc_objects_check_their_arguments(void)
{
	struct link l = new_link();
	struct rig_dev *d = l.queue.dev;
	int file = fileno(MAKE(tmpfile()));
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr recv = { 0 }, *bad_recv;
	struct ibv_qp_init_attr on_xrc = { .send_cq = l.queue.scq, .recv_cq = l.queue.rcq, .srq = l.queue.srq,
					   .qp_type = IBV_QPT_RC };
	struct ibv_srq_init_attr_ex no_cq = {
		.attr = { 1, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = d->pd, .xrcd = l.xrcd,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD,
	};

	FAILS(ibv_open_xrcd(d->ctx, &(struct ibv_xrcd_init_attr){ 0 }), NULL, EINVAL);
	FAILS(open_domain(d, 9999, O_CREAT), NULL, EBADF);
	FAILS(open_domain(d, file, 0), NULL, EINVAL);
	struct ibv_xrcd *named = MAKE(open_domain(d, file, O_CREAT | O_EXCL));
	FAILS(open_domain(d, file, O_CREAT | O_EXCL), NULL, EINVAL);
	MUST(ibv_close_xrcd(MAKE(open_domain(d, file, 0))));
	FAILS(open_target(named, l.target.qp->qp_num), NULL, EINVAL);
	FAILS(open_target(l.xrcd, l.sender.qp->qp_num), NULL, EINVAL);
	MUST(ibv_close_xrcd(named));
	FAILS(open_domain(d, file, 0), NULL, EINVAL);

	FAILS(ibv_create_qp_ex(d->ctx, &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV }), NULL, EINVAL);
	FAILS(ibv_create_qp(d->pd, &on_xrc), NULL, EINVAL);
	FAILS(ibv_create_srq_ex(d->ctx, &no_cq), NULL, EINVAL);
	REFUSED(ibv_post_send(l.target.qp, &send, &bad_send), EINVAL);
	REFUSED(ibv_post_recv(l.target.qp, &recv, &bad_recv), EINVAL);
	REFUSED(ibv_post_recv(l.sender.qp, &recv, &bad_recv), EINVAL);
}

/* Another process makes and connects a target, which we open. That process is then killed, or cleans up and exits. */
static void outlive_creator(int killed)
{
	int file = fileno(MAKE(tmpfile())), down[2], up[2], status;
	struct rig_addr addr;

	MUST(pipe(down) || pipe(up));
	pid_t creator = rig_fork();
	struct rig_dev *d = rig_open();
	struct ibv_xrcd *xrcd = MAKE(open_domain(d, file, O_CREAT));
	if (!creator) {
		struct rig_end target = new_target(d, xrcd);
		MUST(read(down[0], &addr, sizeof addr) != sizeof addr);
		connect_target(&target, addr);
		addr = rig_addr_of(&target);
		MUST(write(up[1], &addr, sizeof addr) != sizeof addr);
		MUST(read(down[0], &addr, 1) != 1);
		MUST(ibv_destroy_qp(target.qp) || ibv_close_xrcd(xrcd) || ibv_close_device(d->ctx));
		_exit(0);
	}
	struct rig_end sender = new_sender(d), queue = new_queue(d, xrcd);
	addr = rig_addr_of(&sender);
	MUST(write(down[1], &addr, sizeof addr) != sizeof addr);
	MUST(read(up[0], &addr, sizeof addr) != sizeof addr);
	rig_connect(&sender, addr);
	struct rig_end target = { .dev = d, .qp = MAKE(open_target(xrcd, addr.qpn)) };
	check_delivery(&sender, &target, &queue, 1);

	MUST(killed ? kill(creator, SIGKILL) : write(down[1], "", 1) != 1);
	MUST(waitpid(creator, &status, 0) != creator);
	CHECK_EQ("the creator's status", status, killed ? SIGKILL : 0);
	check_delivery(&sender, &target, &queue, 2);
	CHECK_EQ("the target's state", rig_state(&target), IBV_QPS_RTR);
	MUST(ibv_destroy_qp(MAKE(open_target(xrcd, addr.qpn))));

	MUST(ibv_destroy_qp(target.qp));
	FAILS(open_target(xrcd, addr.qpn), NULL, EINVAL);
	rig_recv(&queue, 3, 0, 8);
	post_to(&sender, &queue, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 8);
	rig_expect("a send after the last close", sender.scq, 0, IBV_WC_RETRY_EXC_ERR);
}

static void a_target_outlives_a_creator_that_exits(void)
{
	outlive_creator(0);
}

static void a_target_outlives_a_creator_that_is_killed(void)
{
	outlive_creator(1);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(one_connection_reaches_several_queues),
		CASE(long_messages_of_two_connections_share_a_queue),
		CASE(one_sided_requests_use_the_domain_of_the_queue),
		CASE(a_queue_of_another_domain_is_refused),
		CASE(xrc_objects_check_their_arguments),
		CASE(a_target_outlives_a_creator_that_exits),
		CASE(a_target_outlives_a_creator_that_is_killed),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
