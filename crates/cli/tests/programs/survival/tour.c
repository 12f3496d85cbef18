/* A server and a client that use every kind of request, on heap memory that starts uninitialised, and tidy up.
 *
 * With TOUR_THREADS each has a second thread. With TOUR_GATE the client reads a line before its first request.
 * TOUR_BUG makes the client look at a byte that nobody has written, and then at one past its buffer. */
#include "../verbs/rig_cm.h"

enum { PORT = 7599, LARGE = 300001, SHORT_TIMEOUT = 12 /* 17 ms */ };

static const uint32_t lengths[] = { 1, 100, 5000, LARGE };

struct offer {
	uint64_t address;
	uint32_t rkey, unused;
};

static struct rig_end e;
static uint8_t *memory;
static struct ibv_mr *mr;
static pthread_t thread;
static pthread_barrier_t end;

static void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

static void *wait_for_end(void *nothing)
{
	pthread_barrier_wait(&end);
	return nothing;
}

/* A word for the atomics, and a part for each length. */
static void register_memory(void)
{
	if (getenv("TOUR_THREADS")) {
		MUST(pthread_barrier_init(&end, NULL, 2));
		MUST(pthread_create(&thread, NULL, wait_for_end, NULL));
	}
	memory = MAKE(malloc(8 + 2 * COUNT(lengths) * LARGE));
	mr = MAKE(ibv_reg_mr(e.qp->pd, memory, 8 + 2 * COUNT(lengths) * LARGE, RIG_ACCESS));
}

static uint8_t *part(size_t index)
{
	return memory + 8 + index * LARGE;
}

static void tidy_up(void)
{
	struct ibv_pd *pd = e.qp->pd;

	rdma_destroy_qp(e.id);
	MUST(ibv_dereg_mr(mr));
	MUST(ibv_dereg_mr(e.mr));
	MUST(ibv_destroy_cq(e.scq));
	MUST(ibv_destroy_cq(e.rcq));
	MUST(ibv_dealloc_pd(pd));
	MUST(rdma_destroy_id(e.id));
	rdma_destroy_event_channel(e.events);
	free(memory);
	free(e.buf);
	if (getenv("TOUR_THREADS")) {
		wait_for_end(NULL);
		MUST(pthread_join(thread, NULL));
	}
}

/* A debugger stops the server here. */
__attribute__((noinline)) void connected(void)
{
	say("connected");
}

static void server(void)
{
	struct sockaddr_in address = rig_case_addr();
	struct rdma_conn_param param = rig_cm_param();

	address.sin_port = htons(PORT);
	rig_cm_create(&e);
	struct rdma_cm_id *listener = e.id;
	MUST(rdma_bind_addr(listener, SA(address)));
	MUST(rdma_listen(listener, 1));
	say("listening");
	MUST(rdma_ack_cm_event(rig_cm_request(&e)));
	MUST(rdma_destroy_id(listener));
	register_memory();
	*(uint64_t *)memory = 0;
	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct ibv_sge sge = { (uintptr_t)part(COUNT(lengths) + i), LARGE, mr->lkey };
		struct ibv_recv_wr *bad, wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 };
		MUST(ibv_post_recv(e.qp, &wr, &bad));
	}
	struct offer offer = { (uintptr_t)memory, mr->rkey, 0 };
	param.private_data = &offer;
	param.private_data_len = sizeof offer;
	MUST(rdma_accept(e.id, &param));
	rig_cm_await(&e, RDMA_CM_EVENT_ESTABLISHED);
	connected();

	for (size_t i = 0; i < COUNT(lengths); i++) {
		CHECK_EQ("a message's length", rig_done("a receive", e.rcq, i).byte_len, lengths[i]);
		rig_check_fill("a message", part(COUNT(lengths) + i), lengths[i], i);
		rig_check_fill("what was written", part(i), lengths[i], i);
	}
	CHECK_EQ("the counter", *(uint64_t *)memory, COUNT(lengths));
	rig_cm_await(&e, RDMA_CM_EVENT_DISCONNECTED);
	tidy_up();
}

static void perform(struct ibv_send_wr wr, void *local, uint32_t length)
{
	static int is_first = 1;
	struct ibv_sge sge = { (uintptr_t)local, length, mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags = IBV_SEND_SIGNALED;
	MUST(ibv_post_send(e.qp, &wr, &bad));
	if (is_first && getenv("TOUR_GATE")) {
		/* Many times as long as the retries would last. */
		for (int i = 0; i < 5; i++)
			rig_expect_nothing("a request to a paused peer", e.scq);
		say("still waiting");
	}
	is_first = 0;
	rig_done("a request", e.scq, 0);
}

static void client(void)
{
	struct sockaddr_in address = rig_case_addr();
	struct rdma_conn_param param = rig_cm_param();
	uint8_t timeout = SHORT_TIMEOUT;
	struct offer offer;

	address.sin_port = htons(PORT);
	rig_cm_resolve(&e, address);
	register_memory();
	if (getenv("TOUR_GATE")) {
		MUST(rdma_set_option(e.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
		param.retry_count = 1;
	}
	MUST(rdma_connect(e.id, &param));
	struct rdma_cm_event *event = rig_cm_event(&e, RDMA_CM_EVENT_ESTABLISHED);
	memcpy(&offer, event->param.conn.private_data, sizeof offer);
	MUST(rdma_ack_cm_event(event));
	if (getenv("TOUR_GATE"))
		CHECK_EQ("the gate", getchar(), '\n');

	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct ibv_send_wr wr = { .wr.rdma = { offer.address + (part(i) - memory), offer.rkey } };

		rig_fill(part(i), lengths[i], i);
		wr.opcode = IBV_WR_RDMA_WRITE;
		perform(wr, part(i), lengths[i]);
		wr.opcode = IBV_WR_RDMA_READ;
		perform(wr, part(COUNT(lengths) + i), lengths[i]);
		rig_check_fill("what was read", part(COUNT(lengths) + i), lengths[i], i);
		perform((struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					      .wr.atomic = { offer.address, 1, 0, offer.rkey } }, memory, 8);
		CHECK_EQ("what was fetched", *(uint64_t *)memory, i);
		perform((struct ibv_send_wr){ .opcode = IBV_WR_SEND }, part(i), lengths[i]);
	}
	MUST(rdma_disconnect(e.id));
	if (getenv("TOUR_BUG")) {
		if (part(0)[LARGE / 2] == 1)
			say("one");
		if (*part(2 * COUNT(lengths)) == 1)
			say("one");
	}
	tidy_up();
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = { CASE(server), CASE(client) };
	return rig_main(argc, argv, cases, COUNT(cases));
}
