/* The last message of a fast ping-pong is acknowledged, whatever its receiver does in place of a reply. */
#include "rig_process.h"

enum { MOST_ROUNDS = 5000 };
static const double MOST_SECONDS = 0.2;

static void spin_for(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		CHECK(rig_now() < rig_deadline, "expected a completion, got none");
	CHECK_EQ("the status", wc.status, IBV_WC_SUCCESS);
}

/* The first byte of a message says whether it is the last. */
static void play_until(void (*ending)(struct rig_side *))
{
	struct rig_side *s = rig_split();
	struct rig_end *e = &s->e;

	rig_create(e, rig_open(), IBV_QPT_RC, (struct rig_opts){ 0 });
	s->theirs.addr = rig_addr_of(e);
	CHECK_EQ("sending our address", write(s->socket, &s->theirs, sizeof s->theirs), sizeof s->theirs);
	CHECK_EQ("reading theirs", read(s->socket, &s->theirs, sizeof s->theirs), sizeof s->theirs);
	rig_connect(e, s->theirs.addr);
	rig_recv(e, 0, 0, 8);
	rig_meet(s);
	while (!s->child) {
		spin_for(e->rcq);
		if (e->buf[0]) {
			ending(s);
			rig_hear(s);
			_exit(0);
		}
		rig_recv(e, 0, 0, 8);
		rig_send(e, 0, 8, 0);
		spin_for(e->scq);
	}
	double end = rig_now() + MOST_SECONDS;
	for (int round = 0; round < MOST_ROUNDS && rig_now() < end; round++) {
		e->buf[0] = 0;
		rig_send(e, 0, 8, 0);
		spin_for(e->scq);
		spin_for(e->rcq);
		rig_recv(e, 0, 0, 8);
	}
	e->buf[0] = 1;
	rig_send(e, 1, 8, 0);
	rig_done("the last send", e->scq, 1);
	send(s->socket, "", 1, MSG_NOSIGNAL);
	rig_reap(s, 0);
}

static void leave(struct rig_side *s)
{
	(void)s;
	exit(0);
}

static void leave_at_once(struct rig_side *s)
{
	(void)s;
	_exit(0);
}

static void destroy(struct rig_side *s)
{
	MUST(ibv_destroy_qp(s->e.qp));
}

static void fail(struct rig_side *s)
{
	rig_set_state(&s->e, IBV_QPS_ERR);
}

static void do_nothing(struct rig_side *s)
{
	(void)s;
}

static void the_receiver_exits(void) { play_until(leave); }
static void the_receiver_exits_at_once(void) { play_until(leave_at_once); }
static void the_receiver_destroys_its_queue_pair(void) { play_until(destroy); }
static void the_receiver_enters_the_error_state(void) { play_until(fail); }
static void the_receiver_sleeps(void) { play_until(do_nothing); }

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(the_receiver_exits),
		CASE(the_receiver_exits_at_once),
		CASE(the_receiver_destroys_its_queue_pair),
		CASE(the_receiver_enters_the_error_state),
		CASE(the_receiver_sleeps),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
