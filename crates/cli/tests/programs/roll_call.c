/*
 * roll_call BOARD COUNT AWAITED: one of COUNT processes that post their addresses in the file BOARD, send a datagram
 * to every address there, and count the datagrams that came from others, waiting for at least AWAITED.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(condition)                                                       \
	do {                                                                   \
		if (!(condition)) {                                            \
			fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition); \
			exit(1);                                               \
		}                                                              \
	} while (0)

enum { MOST = 32, SLOTS = MOST * MOST + 1, QKEY = 7, ROUTING_HEADER = 40, LAST_WORD = 0 };

struct address {
	uint32_t lid, qpn;
};

static struct ibv_qp *qp;
static char inbox[SLOTS][ROUTING_HEADER];

static void open_queue_pair(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd);
	struct ibv_mr *mr = ibv_reg_mr(pd, inbox, sizeof inbox, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr init = {
		.send_cq = ibv_create_cq(context, 1, NULL, NULL, 0),
		.recv_cq = ibv_create_cq(context, SLOTS, NULL, NULL, 0),
		.cap = {.max_send_wr = 1, .max_recv_wr = SLOTS, .max_send_sge = 1, .max_recv_sge = 1},
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
	};
	CHECK(mr && init.send_cq && init.recv_cq && (qp = ibv_create_qp(pd, &init)));

	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

	for (int i = 0; i < SLOTS; i++) {
		struct ibv_sge sge = {(uintptr_t)inbox[i], sizeof inbox[i], mr->lkey};
		struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
		CHECK(!ibv_post_recv(qp, &wr, &bad));
	}
}

static struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		usleep(1000);
	CHECK(count == 1 && wc.status == IBV_WC_SUCCESS);
	return wc;
}

static void send_word(struct address to, uint32_t word)
{
	struct ibv_ah *ah = ibv_create_ah(qp->pd, &(struct ibv_ah_attr){.dlid = to.lid, .port_num = 1});
	CHECK(ah);
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = word, .wr.ud = {ah, to.qpn, QKEY}}, *bad;
	CHECK(!ibv_post_send(qp, &wr, &bad));
	next_completion(qp->send_cq);
}

/* Adds `self` to the board, and waits until it has `count` entries. */
static void meet(int board, struct address self, int count)
{
	struct stat status;

	CHECK(write(board, &self, sizeof self) == sizeof self);
	do {
		usleep(1000);
		CHECK(!fstat(board, &status));
	} while (status.st_size < count * (off_t)sizeof self);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4);
	int board = open(argv[1], O_RDWR | O_APPEND), count = atoi(argv[2]), awaited = atoi(argv[3]), others = 0;
	CHECK(board >= 0 && count <= MOST);

	open_queue_pair();
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(qp->context, 1, &port));
	struct address self = {port.lid, qp->qp_num}, all[MOST];

	meet(board, self, count);
	CHECK(pread(board, all, count * sizeof self, 0) == count * (ssize_t)sizeof self);
	for (int i = 0; i < count; i++)
		send_word(all[i], getpid());
	meet(board, self, 2 * count);

	/* Everyone has sent by now, but a datagram may still be on its way when its send completes. */
	while (others < awaited)
		others += next_completion(qp->recv_cq).imm_data != (uint32_t)getpid();
	meet(board, self, 3 * count);

	send_word(self, LAST_WORD);
	for (uint32_t word; (word = next_completion(qp->recv_cq).imm_data) != LAST_WORD;)
		others += word != (uint32_t)getpid();
	printf("heard %d others in %s", others, getenv("GHOSTNIC_FABRIC"));
	return 0;
}
