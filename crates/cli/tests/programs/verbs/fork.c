/* A fork leaves the parent's objects alone, and gives the child memory and a device of its own. */
#include "rig_process.h"

static const struct rig_opts plain;

/* Starts a peer that, for each seed it hears, reads that pattern from us and writes the next. */
static struct rig_side *start_peer(void)
{
	struct rig_side *s = rig_two_processes();
	while (!s->child) {
		unsigned seed = rig_hear(s);
		if (!seed)
			_exit(0);
		rig_perform(s, IBV_WR_RDMA_READ);
		rig_check_fill("what the peer read", s->memory, RIG_LARGE, seed);
		rig_fill(s->memory, RIG_LARGE, seed + 1);
		rig_perform(s, IBV_WR_RDMA_WRITE);
		rig_tell(s, 0);
	}
	return s;
}

static void check_that_the_peer_reaches_us(struct rig_side *peer, unsigned seed)
{
	rig_fill(peer->memory, RIG_LARGE, seed);
	rig_tell(peer, seed);
	rig_hear(peer);
	rig_check_fill("what the peer wrote", peer->memory, RIG_LARGE, seed + 1);
}

static void stop_peer(struct rig_side *peer)
{
	rig_tell(peer, 0);
	rig_reap(peer, 0);
}

static void parent_and_child_each_keep_their_own_memory(void)
{
	struct rig_side *peer = start_peer();

	check_that_the_peer_reaches_us(peer, 1);
	struct rig_side *s = rig_split();
	if (!s->child) {
		rig_hear(s);
		rig_check_fill("the child's copy", peer->memory, RIG_LARGE, 2);
		rig_fill(peer->memory, RIG_LARGE, 50);
		rig_meet(s);
		rig_hear(s);
		rig_check_fill("the child's own data", peer->memory, RIG_LARGE, 50);
		exit(0);
	}
	check_that_the_peer_reaches_us(peer, 3);
	rig_tell(s, 0);
	rig_meet(s);
	rig_check_fill("the parent's memory", peer->memory, RIG_LARGE, 4);
	check_that_the_peer_reaches_us(peer, 5);
	MUST(ibv_dereg_mr(peer->mr));
	rig_tell(s, 0);
	rig_reap(s, 0);
	stop_peer(peer);
}

static void no_end_of_a_child_harms_the_parent(void)
{
	enum { EXITS, CLEANS_UP, UNMAPS, EXECUTES, IS_KILLED, ENDS };
	struct rig_side *peer = start_peer();

	MUST(ibv_fork_init());
	for (int end = EXITS; end < ENDS; end++) {
		struct rig_side *s = rig_split();
		if (!s->child) {
			if (end == CLEANS_UP) {
				MUST(ibv_destroy_qp(peer->e.qp));
				MUST(ibv_dereg_mr(peer->mr));
				MUST(ibv_close_device(peer->e.dev->ctx));
			} else if (end == UNMAPS) {
				void *page = (void *)(((uintptr_t)peer->memory + 8191) & ~(uintptr_t)4095);
				MUST(madvise(page, 8192, MADV_DONTNEED));
				MUST(munmap(page, 8192));
			} else if (end == EXECUTES) {
				MUST(execlp("true", "true", NULL));
			} else if (end == IS_KILLED) {
				raise(SIGKILL);
			}
			exit(0);
		}
		rig_reap(s, end == IS_KILLED ? SIGKILL : 0);
		check_that_the_peer_reaches_us(peer, 10 + end);
		rig_perform(peer, IBV_WR_RDMA_WRITE);
	}
	MUST(system("true"));
	check_that_the_peer_reaches_us(peer, 20);
	stop_peer(peer);
}

/* Both register the same addresses, which the parent had registered before the fork too. */
static void a_child_opens_afresh_and_talks_to_its_parent(void)
{
	struct rig_side *peer = start_peer();

	check_that_the_peer_reaches_us(peer, 1);
	struct rig_side *s = rig_split();
	rig_join(s, peer->memory);
	if (!s->child) {
		rig_fill(s->memory, RIG_LARGE, 30);
		rig_perform(s, IBV_WR_RDMA_WRITE);
		rig_meet(s);
		rig_hear(s);
		rig_check_fill("what the parent wrote", s->memory, RIG_LARGE, 31);
		exit(0);
	}
	rig_meet(s);
	rig_check_fill("what the child wrote", s->memory, RIG_LARGE, 30);
	rig_fill(s->memory, RIG_LARGE, 31);
	rig_perform(s, IBV_WR_RDMA_WRITE);
	check_that_the_peer_reaches_us(peer, 3);
	rig_tell(s, 0);
	rig_reap(s, 0);
	check_that_the_peer_reaches_us(peer, 5);
	stop_peer(peer);
}

static atomic_int traffic_may_end;

static void *make_traffic(void *pair)
{
	struct rig_pair *p = pair;
	for (unsigned seed = 0; !traffic_may_end; seed++) {
		rig_exchange(p, seed);
		MUST(ibv_dereg_mr(MAKE(ibv_reg_mr(p->a.dev->pd, p->a.buf, RIG_BUF, RIG_ACCESS))));
	}
	return NULL;
}

static void a_fork_may_come_while_another_thread_is_in_the_library(void)
{
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, make_traffic, rig_rc_pair(plain)));
	for (unsigned round = 0; round < 20; round++) {
		struct rig_side *s = rig_split();
		if (!s->child) {
			rig_exchange(rig_rc_pair(plain), round);
			exit(0);
		}
		rig_reap(s, 0);
	}
	traffic_may_end = 1;
	MUST(pthread_join(thread, NULL));
}

static void a_child_does_not_keep_its_dead_parent_alive(void)
{
	struct rig_side *s = rig_two_processes();

	if (!s->child) {
		/* Each waits until the case's process has ended. */
		char word;
		if (!fork())
			rig_tell(s, 0);
		_exit(read(s->socket, &word, 1));
	}
	rig_hear(s);
	rig_perform(s, IBV_WR_RDMA_WRITE);
	rig_kill(s);
	rig_begin(s, IBV_WR_RDMA_WRITE);
	rig_expect("a write to the dead", s->e.scq, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(parent_and_child_each_keep_their_own_memory),
		CASE(no_end_of_a_child_harms_the_parent),
		CASE(a_child_opens_afresh_and_talks_to_its_parent),
		CASE(a_fork_may_come_while_another_thread_is_in_the_library),
		CASE(a_child_does_not_keep_its_dead_parent_alive),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
