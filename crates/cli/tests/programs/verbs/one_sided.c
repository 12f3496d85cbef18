/* Writes, reads and atomics reach every kind of memory in another process that
 * makes no call to the library meanwhile. */
#include "rig.h"

#include <sys/socket.h>

enum {
	MARGIN = 72,           /* unregistered bytes on each side, which also misalign the region */
	BODY = 5 * 4096 + 104, /* so the region has whole pages and parts of pages */
	SIZE = BODY + 16,      /* the body, a counter and a flag */
	ROOM = SIZE + 2 * MARGIN,
	COUNTER = BODY,
	FLAG = BODY + 8,
	MIDDLE = 2 * 4096,     /* a word on a page that lies wholly within the region */
	TARGET_SEED = 1,
	INITIATOR_SEED = 2,
};

enum waiting { SLEEPS, SPINS };

struct offer {
	struct rig_addr addr;
	uint64_t base;
	uint32_t rkey;
};

static struct offer connect_by(int socket, struct rig_end *e, struct ibv_mr *mr)
{
	struct offer ours = { rig_addr_of(e), (uintptr_t)mr->addr, mr->rkey }, theirs;
	char ready = 0;

	CHECK_EQ("sending our address", write(socket, &ours, sizeof ours), sizeof ours);
	CHECK_EQ("reading the peer's address", read(socket, &theirs, sizeof theirs), sizeof theirs);
	rig_connect(e, theirs.addr);
	CHECK_EQ("saying we are ready", write(socket, &ready, 1), 1);
	CHECK_EQ("hearing the peer is ready", read(socket, &ready, 1), 1);
	return theirs;
}

static void perform(struct rig_end *e, struct ibv_mr *mr, uint32_t len, struct ibv_send_wr wr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, len, mr->lkey };
	struct ibv_send_wr *bad;

	wr.wr_id = wr.opcode;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags = IBV_SEND_SIGNALED;
	MUST(ibv_post_send(e->qp, &wr, &bad));
	rig_done("a one-sided request", e->scq, wr.opcode);
}

static void transfer(struct rig_end *e, struct ibv_mr *mr, enum ibv_wr_opcode op, uint32_t len,
		     struct offer to, size_t offset)
{
	perform(e, mr, len, (struct ibv_send_wr){ .opcode = op, .wr.rdma = { to.base + offset, to.rkey } });
}

static uint64_t atomic(struct rig_end *e, struct ibv_mr *mr, enum ibv_wr_opcode op, struct offer to,
		       size_t offset, uint64_t compare_add, uint64_t swap)
{
	perform(e, mr, 8, (struct ibv_send_wr){ .opcode = op,
		.wr.atomic = { to.base + offset, compare_add, swap, to.rkey } });
	return *(uint64_t *)mr->addr;
}

static void initiate(int socket)
{
	struct rig_end e;
	rig_create(&e, rig_open(), IBV_QPT_RC, (struct rig_opts){ 0 });
	uint64_t *local = MAKE(calloc(1, BODY));
	struct ibv_mr *mr = MAKE(ibv_reg_mr(e.dev->pd, local, BODY, IBV_ACCESS_LOCAL_WRITE));
	struct offer to = connect_by(socket, &e, mr);

	transfer(&e, mr, IBV_WR_RDMA_READ, BODY, to, 0);
	rig_check_fill("what was read", local, BODY, TARGET_SEED);

	uint64_t middle = local[MIDDLE / 8];
	CHECK_EQ("adding in the middle", atomic(&e, mr, IBV_WR_ATOMIC_FETCH_AND_ADD, to, MIDDLE, 1, 0), middle);
	CHECK_EQ("its sum", atomic(&e, mr, IBV_WR_ATOMIC_CMP_AND_SWP, to, MIDDLE, 0, 0), middle + 1);
	CHECK_EQ("adding", atomic(&e, mr, IBV_WR_ATOMIC_FETCH_AND_ADD, to, COUNTER, 5, 0), 100);
	CHECK_EQ("a swap that misses", atomic(&e, mr, IBV_WR_ATOMIC_CMP_AND_SWP, to, COUNTER, 100, 1), 105);
	CHECK_EQ("a swap that hits", atomic(&e, mr, IBV_WR_ATOMIC_CMP_AND_SWP, to, COUNTER, 105, 777), 105);

	rig_fill(local, BODY, INITIATOR_SEED);
	transfer(&e, mr, IBV_WR_RDMA_WRITE, BODY, to, 0);
	local[0] = 1;
	transfer(&e, mr, IBV_WR_RDMA_WRITE, 8, to, FLAG);
}

static void be_target(uint8_t *room, enum waiting waiting)
{
	uint8_t *region = room + MARGIN;
	int sockets[2], status;

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	pid_t initiator = rig_fork();
	if (!initiator) {
		initiate(sockets[1]);
		_exit(0);
	}
	close(sockets[1]);

	memset(room, RIG_BLANK, ROOM);
	rig_fill(region, BODY, TARGET_SEED);
	_Atomic uint64_t *counter = (void *)(region + COUNTER), *flag = (void *)(region + FLAG);
	*counter = 100;
	*flag = 0;
	struct rig_end e;
	rig_create(&e, rig_open(), IBV_QPT_RC, (struct rig_opts){ 0 });
	struct ibv_mr *mr = MAKE(ibv_reg_mr(e.dev->pd, region, SIZE, RIG_ACCESS));
	connect_by(sockets[0], &e, mr);

	if (waiting == SPINS) {
		while (!*flag && !rig_verdict->failed)
			continue;
		rig_check_fill("the body, once the flag is seen", region, BODY, INITIATOR_SEED);
	}
	CHECK_EQ("waitpid", waitpid(initiator, &status, 0), initiator);
	CHECK_EQ("the initiator's exit status", status, 0);

	MUST(ibv_dereg_mr(mr));
	CHECK_EQ("the flag", *flag, 1);
	CHECK_EQ("the counter", *counter, 777);
	rig_check_fill("the body", region, BODY, INITIATOR_SEED);
	rig_check_blank("memory before the region", room, MARGIN);
	rig_check_blank("memory after the region", region + SIZE, MARGIN);
}

static uint8_t *mapping(int flags, int fd)
{
	void *room = mmap(NULL, ROOM, PROT_READ | PROT_WRITE, flags, fd, 0);
	CHECK(room != MAP_FAILED, "mmap: errno %d", errno);
	return room;
}

static void heap(enum waiting waiting)
{
	be_target(MAKE(malloc(ROOM)), waiting);
}

static void stack(enum waiting waiting)
{
	_Alignas(8) uint8_t room[ROOM];
	be_target(room, waiting);
}

static void zeroed_static(enum waiting waiting)
{
	static _Alignas(8) uint8_t room[ROOM];
	be_target(room, waiting);
}

static void initialised_static(enum waiting waiting)
{
	static _Alignas(8) uint8_t room[ROOM] = { 1 };
	be_target(room, waiting);
}

static void private_mapping(enum waiting waiting)
{
	be_target(mapping(MAP_PRIVATE | MAP_ANONYMOUS, -1), waiting);
}

static void file_mapping(enum waiting waiting)
{
	static uint8_t contents[BODY];
	int file = fileno(MAKE(tmpfile()));

	MUST(ftruncate(file, ROOM));
	be_target(mapping(MAP_SHARED, file), waiting);
	CHECK_EQ("reading the file", pread(file, contents, BODY, MARGIN), BODY);
	rig_check_fill("the file", contents, BODY, INITIATOR_SEED);
}

#define BOTH_WAYS(memory) \
	static void memory##_while_asleep(void) { memory(SLEEPS); } \
	static void memory##_while_spinning(void) { memory(SPINS); }
#define BOTH_CASES(memory) CASE(memory##_while_asleep), CASE(memory##_while_spinning)

BOTH_WAYS(heap)
BOTH_WAYS(stack)
BOTH_WAYS(zeroed_static)
BOTH_WAYS(initialised_static)
BOTH_WAYS(private_mapping)
BOTH_WAYS(file_mapping)

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		BOTH_CASES(heap),
		BOTH_CASES(stack),
		BOTH_CASES(zeroed_static),
		BOTH_CASES(initialised_static),
		BOTH_CASES(private_mapping),
		BOTH_CASES(file_mapping),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
