/* Many processes on RoCE's one UDP port: each can come, stop and die without harm to the others. */
#include "rig_cm.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

struct member {
	pid_t pid;
	int socket;
	struct rig_addr addr;
};

/* Answers each datagram with one to its sender, and sleeps in between. */
static void echo(int socket)
{
	struct rig_end e;
	struct ibv_wc wc;

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* fails where nothing forbids it anyway */
	rig_create(&e, rig_open(), IBV_QPT_UD, (struct rig_opts){ .channel = 1 });
	struct rig_addr addr = rig_addr_of(&e);
	rig_ud_ready(&e, addr);
	for (int i = 0; i < 2; i++)
		rig_recv(&e, 1, 0, 256);
	MUST(ibv_req_notify_cq(e.rcq, 0));
	CHECK_EQ("sending the address", write(socket, &addr, sizeof addr), sizeof addr);
	for (;;) {
		rig_cq_event("a question", &e);
		MUST(ibv_req_notify_cq(e.rcq, 0));
		while (ibv_poll_cq(e.rcq, 1, &wc) == 1) {
			struct ibv_ah *back = MAKE(ibv_create_ah_from_wc(e.dev->pd, &wc, (void *)e.buf, RIG_PORT));
			rig_recv(&e, 1, 0, 256);
			rig_post(&e, (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
							   .wr.ud = { back, wc.src_qp, RIG_QKEY } }, 0);
			rig_done("an answer", e.scq, 0);
		}
	}
}

static struct member start(void)
{
	int sockets[2];
	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	struct member m = { .pid = rig_fork(), .socket = sockets[0] };
	if (!m.pid)
		echo(sockets[1]);
	close(sockets[1]);
	return m;
}

static struct member ready(struct member m)
{
	CHECK_EQ("a member's address", read(m.socket, &m.addr, sizeof m.addr), sizeof m.addr);
	close(m.socket);
	return m;
}

static void signal_and_wait(struct member m, int signal)
{
	MUST(kill(m.pid, signal));
	CHECK_EQ("waitpid", waitpid(m.pid, NULL, WUNTRACED), m.pid);
}

/* Nothing repeats a datagram, so one that went to the wrong process would show. */
static void ask(struct member m)
{
	static struct rig_end e;
	if (!e.qp) {
		rig_create(&e, rig_open(), IBV_QPT_UD, (struct rig_opts){ 0 });
		rig_ud_ready(&e, m.addr);
	}
	rig_recv(&e, 1, 0, 256);
	rig_post(&e, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { e.ah, m.addr.qpn, RIG_QKEY } }, 8);
	rig_done("a question", e.scq, 0);
	CHECK_EQ("who answers", rig_done("an answer", e.rcq, 1).src_qp, m.addr.qpn);
}

static void any_member_can_be_killed_and_replaced(void)
{
	struct member members[5];
	for (size_t i = 0; i < COUNT(members); i++)
		members[i] = ready(start());
	/* The first made the sockets, and this process joins after the last. */
	for (size_t victim = 0; victim < COUNT(members); victim++) {
		signal_and_wait(members[victim], SIGKILL);
		for (size_t i = 0; i < COUNT(members); i++)
			if (i != victim)
				ask(members[i]);
		members[victim] = ready(start());
		ask(members[victim]);
	}
}

static void stopped_members_hold_up_no_newcomer_and_no_connection(void)
{
	struct member first = ready(start()), running = ready(start()), last = ready(start());
	signal_and_wait(first, SIGSTOP);
	signal_and_wait(last, SIGSTOP);
	ask(running);
	ask(ready(start()));
	for (int i = 0; i < 20; i++) {
		double begun = rig_now();
		struct rig_pair *p = rig_cm_pair(rig_cm_param(), rig_cm_param());
		CHECK(rig_now() - begun < 4, "expected a connection before its request is repeated");
		rig_cm_deliver(&p->a, &p->b);
	}
	MUST(kill(first.pid, SIGCONT));
	ask(first);
}

static void a_newcomer_joins_while_all_are_stopped(void)
{
	struct member only = ready(start());
	signal_and_wait(only, SIGSTOP);
	if (syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, only.pid, 0), 1, 0) < 0) {
		FAILS(ibv_open_device(*ibv_get_device_list(NULL)), NULL, ETIMEDOUT);
		return;
	}
	struct member newcomer = ready(start());
	ask(newcomer);
	signal_and_wait(only, SIGKILL);
	ask(newcomer);
}

static void a_hundred_join_at_once_with_the_usual_descriptors(void)
{
	struct member members[100];
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	for (size_t i = 0; i < COUNT(members); i++)
		members[i] = start();
	for (size_t i = 0; i < COUNT(members); i++)
		ask(ready(members[i]));
}

static void the_device_after_the_last_is_refused(void)
{
	struct member members[255];
	for (size_t i = 0; i < COUNT(members); i++)
		members[i] = ready(start());
	FAILS(ibv_open_device(*ibv_get_device_list(NULL)), NULL, EUSERS);
	signal_and_wait(members[0], SIGKILL);
	ask(members[254]);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(any_member_can_be_killed_and_replaced),
		CASE(stopped_members_hold_up_no_newcomer_and_no_connection),
		CASE(a_newcomer_joins_while_all_are_stopped),
		CASE(a_hundred_join_at_once_with_the_usual_descriptors),
		CASE(the_device_after_the_last_is_refused),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
