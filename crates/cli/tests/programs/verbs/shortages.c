/* Each step of a program is tried with nothing to spare, and then with a little more each time. It must fail with an
 * errno or wait, and in the end succeed. One process is short at a time, and its peer must never take it for dead. */
#include "rig_cm.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum { PAGE = 4096, LARGE = 100000, PAUSE_MILLISECONDS = 10 };

/* ---- What can run out. `squeeze` leaves none, and each `loosen` gives some back. ---- */

static struct shortage {
	void (*squeeze)(void), (*loosen)(void);
	int error;
} shortage;
static int refusals;

static void nothing(void) {}

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;
	MUST(getrlimit(resource, &limit));
	limit.rlim_cur = value;
	MUST(setrlimit(resource, &limit));
}

static int spares[1024], spare_count;

static void squeeze_descriptors(void)
{
	set_limit(RLIMIT_NOFILE, COUNT(spares));
	while ((spares[spare_count] = dup(0)) >= 0)
		spare_count++;
}

static void loosen_descriptors(void)
{
	if (spare_count)
		close(spares[--spare_count]);
}

static int memory_limit;
static rlim_t allowance, increase;

/* A limit below what is in use leaves only what malloc has in stock, which is then taken too. */
static void squeeze_memory(void)
{
	static void *volatile taken;
	static char status[4096];
	static int file;
	file = file ?: open("/proc/self/status", O_RDONLY);
	set_limit(memory_limit, PAGE);
	for (size_t size = 1 << 16; size; size = size > 1024 ? size / 2 : size - 16)
		while ((taken = malloc(size)))
			;
	CHECK(pread(file, status, sizeof status - 1, 0) > 0, "expected the process's status");
	allowance = 1024 * atol(strchr(strstr(status, memory_limit == RLIMIT_AS ? "VmSize" : "VmData"), ':') + 1);
	increase = 16 * PAGE;
}

static void loosen_memory(void)
{
	set_limit(memory_limit, allowance + increase);
	increase *= increase < 1ul << 40 ? 2 : 1;
}

static char *hoard;
static size_t hoarded;

/* Pages with different rights are different mappings. The last ones are made by mmap, which may exceed the limit. */
static void squeeze_mappings(void)
{
	hoard = hoard ?: mmap(NULL, 1ul << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	while (!mprotect(hoard + 2 * PAGE * hoarded, PAGE, PROT_READ))
		hoarded++;
	while (mmap(NULL, PAGE, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
		;
}

static void loosen_mappings(void)
{
	if (hoarded)
		MUST(mprotect(hoard + 2 * PAGE * --hoarded, PAGE, PROT_NONE));
}

static void refused(const char *call, int error)
{
	/* EAGAIN is pthread_create's word for it, and ETOOMANYREFS is for all of a user's descriptors in flight. */
	int is_fitting = error == shortage.error || error == EAGAIN || error == ETOOMANYREFS;
	CHECK(shortage.error && is_fitting && rig_now() < rig_deadline,
	      "%s: expected success or errno %d, got errno %d", call, shortage.error, error);
	refusals++;
	shortage.loosen();
}

#define IN_THE_END(succeeds) do { \
	rig_verdict->step = #succeeds; \
	for (shortage.squeeze(); errno = 0, !(succeeds);) \
		refused(#succeeds, errno); \
} while (0)

/* ---- The program ---- */

static struct rig_end end;
static int attempt_heard; /* of the latest request */
static struct rig_offer {
	struct sockaddr_in address;
	uint64_t base;
	uint32_t rkey;
	atomic_int attempt, is_connected;
} *offers; /* shared, by who is the caller */

static void pause_at(int fd)
{
	CHECK(rig_now() < rig_deadline, "expected progress in attempt %d", offers[1].attempt);
	if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PAUSE_MILLISECONDS) <= 0)
		shortage.loosen();
}

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;
	while (rdma_get_cm_event(end.events, &event)) {
		CHECK_EQ("errno after rdma_get_cm_event", errno, EAGAIN);
		pause_at(end.events->fd);
	}
	copy = *event;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		memcpy(&attempt_heard, event->param.conn.private_data, sizeof attempt_heard);
	MUST(rdma_ack_cm_event(event));
	return copy;
}

static void expect_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_event();
	CHECK(event.event == type, "expected %s, got %s (%d)", rdma_event_str(type), rdma_event_str(event.event),
	      event.status);
}

static void expect_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		pause_at(-1);
	CHECK(wc.status == IBV_WC_SUCCESS, "expected success, got %s", ibv_wc_status_str(wc.status));
}

static struct ibv_pd *furnish(uint8_t *memory)
{
	struct ibv_device **list;
	struct ibv_context *own, **contexts;
	struct ibv_pd *pd;
	IN_THE_END(list = ibv_get_device_list(NULL));
	IN_THE_END(own = ibv_open_device(list[0]));
	IN_THE_END(!ibv_close_device(own));
	IN_THE_END(end.events = rdma_create_event_channel());
	MUST(fcntl(end.events->fd, F_SETFL, O_NONBLOCK));
	IN_THE_END(contexts = rdma_get_devices(NULL));
	IN_THE_END(pd = ibv_alloc_pd(contexts[0]));
	IN_THE_END(end.channel = ibv_create_comp_channel(contexts[0]));
	IN_THE_END(end.scq = ibv_create_cq(contexts[0], 100000, NULL, NULL, 0));
	IN_THE_END(end.rcq = ibv_create_cq(contexts[0], 16, NULL, end.channel, 0));
	IN_THE_END(end.mr = ibv_reg_mr(pd, end.buf = memory, 2 * LARGE, RIG_ACCESS));
	return pd;
}

static void make_queue_pair(struct ibv_pd *pd)
{
	struct ibv_qp_init_attr init = { .send_cq = end.scq, .recv_cq = end.rcq, .qp_type = IBV_QPT_RC,
					 .cap = { 1000, 1000, 1, 1, 0 } };
	IN_THE_END(!rdma_create_qp(end.id, pd, &init));
	end.qp = end.id->qp;
	rig_recv(&end, 0, 0, 0);
}

static void drop_connection(void)
{
	rdma_destroy_qp(end.id);
	IN_THE_END(!rdma_destroy_id(end.id));
}

/* A connection may be refused, but one that is established must last. */
static void call(struct ibv_pd *pd)
{
	struct rdma_conn_param param = rig_cm_param();
	for (int attempt = 0;; offers[1].attempt = ++attempt) {
		param.private_data = &attempt;
		param.private_data_len = sizeof attempt;
		IN_THE_END(!rdma_create_id(end.events, &end.id, NULL, RDMA_PS_TCP));
		IN_THE_END(!rdma_resolve_addr(end.id, NULL, SA(offers[0].address), 1000));
		expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
		IN_THE_END(!rdma_resolve_route(end.id, 1000));
		expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
		make_queue_pair(pd);
		shortage.squeeze();
		for (int i = 0; i < attempt; i++)
			shortage.loosen();
		while (rdma_connect(end.id, &param))
			refused("rdma_connect", errno);
		struct rdma_cm_event event = next_event();
		if ((offers[1].is_connected = event.event == RDMA_CM_EVENT_ESTABLISHED))
			return;
		CHECK(event.event == RDMA_CM_EVENT_REJECTED ||
			      (event.event == RDMA_CM_EVENT_CONNECT_ERROR && event.status == -shortage.error),
		      "expected a connection or a refusal, got %s (%d)", rdma_event_str(event.event), event.status);
		drop_connection();
		usleep(1000 * PAUSE_MILLISECONDS);
	}
}

static int caller_succeeds(int attempt)
{
	while (offers[1].attempt == attempt && !offers[1].is_connected)
		pause_at(-1);
	return offers[1].is_connected;
}

static void answer(struct ibv_pd *pd)
{
	struct rdma_conn_param param = rig_cm_param();
	for (int attempt = 0;; attempt++) {
		struct rdma_cm_event event = next_event();
		CHECK_EQ("the listener's event", event.event, RDMA_CM_EVENT_CONNECT_REQUEST);
		end.id = event.id;
		make_queue_pair(pd);
		shortage.squeeze();
		for (int i = 0; i < attempt; i++)
			shortage.loosen();
		if (rdma_accept(end.id, &param))
			refused("rdma_accept", errno);
		else if (caller_succeeds(attempt_heard))
			return expect_event(RDMA_CM_EVENT_ESTABLISHED);
		drop_connection();
	}
}

static void converse(int is_caller, int socket)
{
	uint8_t *memory = MAKE(aligned_alloc(PAGE, 2 * LARGE)), word = 0;
	rig_fill(memory, LARGE, is_caller);
	struct ibv_pd *pd = furnish(memory);
	struct rig_offer *ours = &offers[is_caller], *theirs = &offers[!is_caller];
	*ours = (struct rig_offer){ .address = rig_case_addr(), .base = (uintptr_t)memory, .rkey = end.mr->rkey };
	if (!is_caller) {
		IN_THE_END(!rdma_create_id(end.events, &end.id, NULL, RDMA_PS_TCP));
		IN_THE_END(!rdma_bind_addr(end.id, SA(ours->address)));
		IN_THE_END(!rdma_listen(end.id, 1));
		ours->address.sin_port = rdma_get_src_port(end.id);
	}
	shortage.squeeze();
	CHECK(write(socket, &word, 1) == 1 && read(socket, &word, 1) == 1, "expected the other process");
	(is_caller ? call : answer)(pd);

	shortage.squeeze();
	for (int i = 0; i < 2; i++) { /* the second can take a short cut */
		rig_rdma(&end, IBV_WR_RDMA_WRITE, 0, LARGE, theirs->base + LARGE, theirs->rkey);
		expect_completion(end.scq);
	}
	rig_send(&end, 0, 0, 0);
	expect_completion(end.scq);
	expect_completion(end.rcq);
	CHECK(write(socket, &word, 1) == 1 && read(socket, &word, 1) == 1, "expected the other process");

	IN_THE_END(!rdma_disconnect(end.id));
	expect_event(RDMA_CM_EVENT_DISCONNECTED);
	drop_connection();
	IN_THE_END(!ibv_dereg_mr(end.mr));
	rig_check_fill("our own bytes", memory, LARGE, is_caller);
	rig_check_fill("the peer's write", memory + LARGE, LARGE, !is_caller);
	CHECK(refusals || !shortage.error, "expected the shortage to show");
}

static void with(struct shortage kind)
{
	offers = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (int caller_is_short = 0; caller_is_short < 2; caller_is_short++) {
		int sockets[2], status;
		MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
		for (int is_caller = 0; is_caller < 2; is_caller++) {
			if (!rig_fork()) {
				shortage = is_caller == caller_is_short ? kind : (struct shortage){ nothing, nothing, 0 };
				converse(is_caller, sockets[is_caller]);
				exit(0);
			}
		}
		while (wait(&status) > 0)
			CHECK(!status, "expected a normal end, got status %#x in or after %s", status, rig_verdict->step);
	}
}

static void descriptors(void)
{
	with((struct shortage){ squeeze_descriptors, loosen_descriptors, EMFILE });
}

static void address_space(void)
{
	memory_limit = RLIMIT_AS;
	with((struct shortage){ squeeze_memory, loosen_memory, ENOMEM });
}

static void data_memory(void)
{
	memory_limit = RLIMIT_DATA;
	with((struct shortage){ squeeze_memory, loosen_memory, ENOMEM });
}

static void mappings(void)
{
	with((struct shortage){ squeeze_mappings, loosen_mappings, ENOMEM });
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(descriptors),
		CASE(address_space),
		CASE(data_memory),
		CASE(mappings),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
