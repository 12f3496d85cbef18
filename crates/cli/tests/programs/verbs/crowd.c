/* Many processes, or many queue pairs, where few would show nothing. */
#include "rig.h"

#include <sys/resource.h>

enum { PROCESSES = 24, DESCRIPTORS = 160, PAIRS = 300, DEPTH = 16 };

/* Linux counts the descriptors that all of a user's processes have on their way against the sender's own limit.
 * Each process here connects and sends while the later ones are stopped, so that its greetings pile up. */
static void all_to_all_with_few_descriptors(void)
{
	struct {
		pthread_barrier_t barrier;
		struct rig_addr ends[PROCESSES][PROCESSES];
	} *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;
	pid_t pids[PROCESSES];
	int status;

	MUST(pthread_barrierattr_init(&shared) || pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
	MUST(pthread_barrier_init(&board->barrier, &shared, PROCESSES));
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }));
	for (int us = 0; us < PROCESSES; us++) {
		if ((pids[us] = rig_fork()))
			continue;
		struct rig_dev *dev = rig_open();
		struct rig_end ends[PROCESSES];
		for (int them = 0; them < PROCESSES; them++) {
			rig_create(&ends[them], dev, IBV_QPT_RC, (struct rig_opts){ .retry_cnt = 1 });
			rig_recv(&ends[them], 0, 100, 100);
			board->ends[us][them] = rig_addr_of(&ends[them]);
		}
		pthread_barrier_wait(&board->barrier);
		raise(SIGSTOP);
		for (int them = 0; them < PROCESSES; them++)
			rig_connect(&ends[them], board->ends[them][us]);
		raise(SIGSTOP);
		for (int them = 0; them < PROCESSES; them++) {
			rig_fill(ends[them].buf, 100, us);
			rig_send(&ends[them], 0, 100, 0);
		}
		for (int them = 0; them < PROCESSES; them++) {
			rig_done("a send", ends[them].scq, 0);
			rig_done("a receive", ends[them].rcq, 0);
			rig_check_fill("a message", ends[them].buf + 100, 100, them);
		}
		exit(0);
	}
	for (int i = 0; i < 2 * PROCESSES; i++) {
		pid_t pid = pids[i % PROCESSES];
		MUST(i < PROCESSES ? 0 : kill(pid, SIGCONT));
		CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status), "expected a stop, got %#x", status);
	}
	for (int i = 0; i < PROCESSES; i++)
		MUST(kill(pids[i], SIGCONT));
	while (wait(&status) > 0)
		CHECK_EQ("a process's status", status, 0);
}

static void flush_receives(struct rig_end *e, uint64_t id)
{
	rig_init(e);
	for (int i = 0; i < DEPTH; i++)
		rig_recv(e, id, 0, 1);
	rig_set_state(e, IBV_QPS_ERR);
}

/* The queue is full, so new completions fit only where those of a reset or destroyed queue pair have gone. */
static void resets_remove_their_completions_from_a_long_queue(void)
{
	static struct rig_end ends[PAIRS];
	struct rig_dev *dev = rig_open();
	struct ibv_qp_init_attr init = rig_furnish(&ends[0], dev->pd, IBV_QPT_RC);
	struct ibv_cq *cq = init.recv_cq = MAKE(ibv_create_cq(dev->ctx, PAIRS * DEPTH, NULL, NULL, 0));
	struct ibv_wc wc;

	for (int i = 0; i < PAIRS; i++) {
		ends[i] = ends[0];
		ends[i].qp = MAKE(ibv_create_qp(dev->pd, &init));
		flush_receives(&ends[i], i);
	}
	MUST(ibv_destroy_qp(ends[0].qp));
	rig_set_state(&ends[1], IBV_QPS_RESET);
	flush_receives(&ends[1], PAIRS);
	rig_set_state(&ends[2], IBV_QPS_RESET);
	flush_receives(&ends[2], PAIRS + 1);
	MUST(ibv_destroy_qp(ends[3].qp));
	for (int i = 4 * DEPTH; i < (PAIRS + 2) * DEPTH; i++)
		rig_expect("a flush", cq, i / DEPTH, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ("further completions", ibv_poll_cq(cq, 1, &wc), 0);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(all_to_all_with_few_descriptors),
		CASE(resets_remove_their_completions_from_a_long_queue),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
