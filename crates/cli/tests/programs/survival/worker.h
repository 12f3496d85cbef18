/* A worker of the soak. It keeps a connection to every other, and sleeps between events.
 *
 * In a round, one end registers a parcel and offers it. The other reads it, overwrites it, adds to its counter and
 * says so. Then the first checks it and deregisters it. An end with nothing under way reads a word now and then, as a
 * program must that wants to hear of a death from its queue pair. */
#ifndef WORKER_H
#define WORKER_H

#include "parcel.h"

#include <fcntl.h>
#include <sys/queue.h>

enum { FIRST_PORT = 7600, PARCEL_BITS = 20, MESSAGE_BITS = 16, LARGE = 64 << 10, RECEIVES = 4 };
enum { TICK = 20 * MS, PAUSE = 200 * MS };

/* The low byte of a wr_id. A receive's is its index. */
enum step { OFFER = RECEIVES, READ, WRITE, ADD, DONE, PROBE };

struct message {
	uint64_t address, seed, payload_seed;
	uint32_t step, rkey, length, payload_length;
	uint8_t payload[1 << MESSAGE_BITS];
};

struct buffers {
	uint64_t probed, counter;
	struct message received[RECEIVES], offer, done;
	uint8_t data[1 << PARCEL_BITS];
};

/* The private data of a request and of its reply. */
struct greeting {
	uint64_t address;
	uint32_t rkey;
	int serial, seat, life, wanted_life;
};

struct connection {
	LIST_ENTRY(connection) link;
	struct rdma_cm_id *id;
	struct greeting peer;
	struct buffers *buffers;
	struct ibv_mr *mr;
	bool is_established, is_disconnected, has_failed, is_copying;
	int outstanding, era;
	int64_t busy_since, idle_since, next_round, progress;
	/* As busy_since, but on the common clock. */
	int64_t posted;
	struct parcel offered, retired;
	struct { uint64_t address, seed; uint32_t rkey, length; } theirs;
};

static struct {
	int seat, life;
	struct seat *shown;
	struct rig_dev *dev;
	struct rdma_event_channel *events;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *probed;
	LIST_HEAD(, connection) connections;
} me;

/* If a trap is set, the signal comes from a timer, so that it can find the worker anywhere in the library. */
static void enter(enum phase phase, int usual_microseconds)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = atomic_exchange(&me.shown->trap[phase], 0) };
	struct itimerspec soon = { .it_value.tv_nsec = 1 + below(1000 * usual_microseconds) };
	timer_t timer;

	if (event.sigev_signo == SIGKILL)
		board->lives[me.life].is_doomed = true;
	if (event.sigev_signo)
		MUST(timer_create(CLOCK_MONOTONIC, &event, &timer));
	me.shown->busy[phase]++;
	if (event.sigev_signo)
		MUST(timer_settime(timer, 0, &soon, NULL));
}

static void leave(enum phase phase)
{
	me.shown->busy[phase]--;
}

static bool is_doomed(const struct connection *c)
{
	return board->lives[c->peer.life].is_doomed;
}

static bool is_expected_to_end(const struct connection *c)
{
	return is_doomed(c) || board->is_ending[c->peer.serial];
}

/* Whether it has been stopped, or kept off the cores, for as long as one try lasts. */
static bool is_late(const struct seat *s)
{
	return now() - s->last_tick > TIMEOUT / (RETRIES + 1);
}

/* ---- Rounds ---- */

static void post(struct connection *c, enum step step, struct ibv_send_wr wr, void *local, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)local, length, c->mr->lkey };
	struct ibv_send_wr *bad;

	wr.wr_id = (uint64_t)c->peer.serial << 8 | step;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags = IBV_SEND_SIGNALED;
	if (!c->outstanding++) {
		c->busy_since = awake(me.seat);
		c->posted = now();
	}
	MUST(ibv_post_send(c->id->qp, &wr, &bad));
}

static void post_receive(struct connection *c, int index)
{
	struct ibv_sge sge = { (uintptr_t)&c->buffers->received[index], sizeof(struct message), c->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = (uint64_t)c->peer.serial << 8 | index, .sg_list = &sge, .num_sge = 1 };
	MUST(ibv_post_recv(c->id->qp, &wr, &bad));
}

static void send_message(struct connection *c, enum step step, struct message *m)
{
	m->step = step;
	m->payload_seed = mix(++dice);
	m->payload_length = some_length(MESSAGE_BITS);
	fill(m->payload, m->payload_length, m->payload_seed);
	post(c, step, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, m,
	     offsetof(struct message, payload) + m->payload_length);
}

static void copy(struct connection *c, enum step step, enum ibv_wr_opcode opcode)
{
	if ((c->is_copying = c->theirs.length >= LARGE))
		enter(COPYING, c->theirs.length / 4096);
	post(c, step, (struct ibv_send_wr){ .opcode = opcode, .wr.rdma = { c->theirs.address + 8, c->theirs.rkey } },
	     c->buffers->data, c->theirs.length);
}

static void end_copy(struct connection *c)
{
	if (c->is_copying)
		leave(COPYING);
	c->is_copying = false;
}

static void offer(struct connection *c)
{
	struct parcel *p = &c->offered;
	struct message *m = &c->buffers->offer;

	discard_parcel(&c->retired);
	*p = make_parcel(some_length(PARCEL_BITS));
	enter(REGISTERING, 50 + p->length / 1024);
	p->mr = MAKE(ibv_reg_mr(me.dev->pd, p->counter, 8 + p->length, RIG_ACCESS));
	leave(REGISTERING);
	c->era = board->era;
	m->address = (uintptr_t)p->counter;
	m->rkey = p->mr->rkey;
	m->length = p->length;
	m->seed = p->seed;
	send_message(c, OFFER, m);
}

static void retire(struct connection *c)
{
	if (!c->offered.mr)
		return;
	enter(DEREGISTERING, 30 + c->offered.length / 1024);
	MUST(ibv_dereg_mr(c->offered.mr));
	leave(DEREGISTERING);
	memset(c->offered.mapping, RIG_BLANK, c->offered.mapped);
	c->retired = c->offered;
	c->offered = (struct parcel){ 0 };
}

static void close_connection(struct connection *c)
{
	board->is_ending[c->peer.serial] = true;
	if (c->is_established)
		rdma_disconnect(c->id);
	end_copy(c);
	if (!c->is_established)
		leave(CONNECTING);
	if (c->id->qp)
		rdma_destroy_qp(c->id);
	MUST(rdma_destroy_id(c->id));
	retire(c);
	discard_parcel(&c->retired);
	MUST(ibv_dereg_mr(c->mr));
	MUST(munmap(c->buffers, sizeof *c->buffers));
	LIST_REMOVE(c, link);
	free(c);
}

static void take_message(struct connection *c, int index, uint32_t length)
{
	struct message *m = &c->buffers->received[index];
	struct parcel *p = &c->offered;

	CHECK_EQ("a message's length", length, offsetof(struct message, payload) + m->payload_length);
	verify("a message", m->payload, m->payload_length, m->payload_seed);
	c->progress = awake(me.seat);
	if (m->step == OFFER) {
		c->theirs = (typeof(c->theirs)){ m->address, m->seed, m->rkey, m->length };
		copy(c, READ, IBV_WR_RDMA_READ);
	} else if (p->mr) {
		CHECK_EQ("the parcel that is done", m->seed, p->seed);
		CHECK_EQ("its counter", *p->counter, p->seed + 1);
		verify("a write", data_of(p), p->length, ~p->seed);
		retire(c);
		c->next_round = c->progress + below(PAUSE);
		me.shown->round_era[c->peer.seat] = c->era;
		board->rounds++;
	} else {
		/* It was withdrawn too late to fail a request. */
		close_connection(c);
		return;
	}
	m->step = m->payload_length = 0;
	post_receive(c, index);
}

static void continue_round(struct connection *c, enum step step)
{
	struct buffers *b = c->buffers;

	if (!--c->outstanding)
		c->idle_since = awake(me.seat);
	if (step == READ) {
		end_copy(c);
		verify("a read", b->data, c->theirs.length, c->theirs.seed);
		fill(b->data, c->theirs.length, ~c->theirs.seed);
		copy(c, WRITE, IBV_WR_RDMA_WRITE);
	} else if (step == WRITE) {
		end_copy(c);
		post(c, ADD, (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
						   .wr.atomic = { c->theirs.address, 1, 0, c->theirs.rkey } }, &b->counter, 8);
	} else if (step == ADD) {
		CHECK_EQ("what an atomic fetched", b->counter, c->theirs.seed);
		b->done.seed = c->theirs.seed;
		send_message(c, DONE, &b->done);
	} else if (step == PROBE) {
		CHECK_EQ("the life that a probe read", b->probed, c->peer.life);
	}
}

/* ---- Errors ---- */

/* For how long the queue pair has had the chance to find its peer dead. */
static int64_t time_since_death(const struct connection *c)
{
	int64_t death = board->lives[c->peer.life].death[me.seat];
	return death ? awake(me.seat) - (c->outstanding && c->busy_since > death ? c->busy_since : death) : 0;
}

static void take_error(struct connection *c, const struct ibv_wc *wc)
{
	c->has_failed = true;
	if (is_doomed(c) && c->is_established) {
		int64_t delay = time_since_death(c), worst = board->worst_delay;
		CHECK(delay <= LATEST_ERROR, "the error came %ld ms after the peer's death", delay / MS);
		while (delay > worst && !atomic_compare_exchange_weak(&board->worst_delay, &worst, delay))
			;
		board->total_delay += delay;
		board->errors++;
	} else if (!is_expected_to_end(c)) {
		/* On a wire nothing tells a silent peer from a dead one. */
		bool is_roce = me.dev->ethernet && me.dev->ctx->device->transport_type == IBV_TRANSPORT_IB;
		const struct seat *peer = &board->seats[c->peer.seat];
		CHECK(is_roce && wc->status == IBV_WC_RETRY_EXC_ERR && (is_late(peer) || peer->last_late_tick > c->posted),
		      "seat %d: step %d to living seat %d failed after %ld ms: %s", me.seat, (uint8_t)wc->wr_id, c->peer.seat,
		      (awake(me.seat) - c->busy_since) / MS, ibv_wc_status_str(wc->status));
		board->timeouts++;
	}
	/* Of a death, the connection manager must tell too. */
	if (c->is_established && (c->is_disconnected || !is_doomed(c)))
		close_connection(c);
}

static void take_completions(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	struct connection *c;
	void *context;

	while (!ibv_get_cq_event(me.channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	MUST(ibv_req_notify_cq(me.cq, 0));
	for (int count; (count = ibv_poll_cq(me.cq, 1, &wc));) {
		CHECK_EQ("ibv_poll_cq", count, 1);
		LIST_FOREACH(c, &me.connections, link)
			if (c->peer.serial == (int)(wc.wr_id >> 8))
				break;
		if (!c || c->has_failed)
			continue;
		if (wc.status)
			take_error(c, &wc);
		else if ((uint8_t)wc.wr_id < RECEIVES)
			take_message(c, (uint8_t)wc.wr_id, wc.byte_len);
		else
			continue_round(c, (uint8_t)wc.wr_id);
	}
}

/* ---- Connections ---- */

static struct sockaddr_in address_of(int seat)
{
	struct sockaddr_in address = rig_case_addr();
	address.sin_port = htons(FIRST_PORT + seat);
	return address;
}

static struct connection *add_connection(struct rdma_cm_id *id, struct greeting peer)
{
	struct connection *c = MAKE(calloc(1, sizeof *c));

	enter(CONNECTING, 500);
	*c = (struct connection){ .id = id, .peer = peer, .progress = awake(me.seat) };
	id->context = c;
	c->buffers = mmap(NULL, sizeof *c->buffers, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	c->mr = MAKE(ibv_reg_mr(me.dev->pd, c->buffers, sizeof *c->buffers, IBV_ACCESS_LOCAL_WRITE));
	LIST_INSERT_HEAD(&me.connections, c, link);
	return c;
}

static void shake_hands(struct connection *c, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct ibv_qp_init_attr init = { .send_cq = me.cq, .recv_cq = me.cq, .qp_type = IBV_QPT_RC, .cap = { 8, RECEIVES, 1, 1, 0 } };
	struct greeting ours = { (uintptr_t)me.probed->addr, me.probed->rkey, c->peer.serial, me.seat, me.life, c->peer.life };
	struct rdma_conn_param param = { &ours, sizeof ours, .responder_resources = 2, .initiator_depth = 2, .retry_count = RETRIES };
	uint8_t timeout = ACK_TIMEOUT;

	MUST(rdma_set_option(c->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	/* As in Linux, this fails for a request whose sender has died. */
	int failed = rdma_create_qp(c->id, me.dev->pd, &init);
	for (int i = 0; i < RECEIVES && !failed; i++)
		post_receive(c, i);
	if (failed || call(c->id, &param)) {
		CHECK(is_doomed(c), "the handshake with living seat %d: errno %d", c->peer.seat, errno);
		close_connection(c);
	}
}

static void call(int seat, int life)
{
	struct sockaddr_in address = address_of(seat);
	struct greeting peer = { .serial = ++board->connections, .seat = seat, .life = life };
	struct rdma_cm_id *id;

	CHECK(peer.serial < MOST_CONNECTIONS, "the board has no room for more connections");
	MUST(rdma_create_id(me.events, &id, NULL, RDMA_PS_TCP));
	add_connection(id, peer);
	MUST(rdma_resolve_addr(id, NULL, SA(address), HANG / MS));
}

static void take_event(struct rdma_cm_event *event)
{
	struct rdma_cm_id *id = event->id;
	struct connection *c = id->context;
	enum rdma_cm_event_type type = event->event;
	struct greeting theirs = { 0 };
	int status = event->status;

	if (event->param.conn.private_data_len >= sizeof theirs)
		memcpy(&theirs, event->param.conn.private_data, sizeof theirs);
	MUST(rdma_ack_cm_event(event));
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		MUST(rdma_resolve_route(id, HANG / MS));
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		shake_hands(c, rdma_connect);
	} else if (type == RDMA_CM_EVENT_CONNECT_REQUEST && theirs.wanted_life == me.life) {
		shake_hands(add_connection(id, theirs), rdma_accept);
	} else if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		CHECK(theirs.wanted_life && board->lives[theirs.wanted_life].is_doomed, "a request for another worker");
		rdma_reject(id, NULL, 0);
		MUST(rdma_destroy_id(id));
	} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
		if (!c->peer.address) {
			CHECK(theirs.serial == c->peer.serial && theirs.life == c->peer.life, "a reply to another request");
			c->peer = theirs;
		}
		c->is_established = true;
		leave(CONNECTING);
	} else if (type != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
		CHECK(is_expected_to_end(c), "seat %d: %s (%d) from living seat %d", me.seat, rdma_event_str(type), status, c->peer.seat);
		c->is_disconnected = true;
		/* Of a death, the queue pair must tell too. */
		if (c->has_failed || !c->is_established || !is_doomed(c))
			close_connection(c);
	}
}

static void tend(struct connection *c)
{
	int64_t time = awake(me.seat);

	if (board->is_hushed && c->is_established && !is_expected_to_end(c) && !c->offered.mr) {
		discard_parcel(&c->retired);
		c->progress = time;
		return;
	}
	CHECK(time - c->progress < HANG,
	      "seat %d: its connection to seat %d hangs (established %d, failed %d, disconnected %d, doomed %d, ending %d, %d requests)",
	      me.seat, c->peer.seat, c->is_established, c->has_failed, c->is_disconnected, is_doomed(c),
	      board->is_ending[c->peer.serial], c->outstanding);
	if (c->has_failed && c->is_established && (c->is_disconnected || !is_doomed(c)))
		close_connection(c);
	else if (c->has_failed || !c->is_established)
		return;
	else if (!c->offered.mr && time >= c->next_round && !board->is_ending[c->peer.serial] && !board->is_hushed)
		offer(c);
	else if (!c->outstanding && time - c->idle_since > 5 * TICK)
		post(c, PROBE, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { c->peer.address, c->peer.rkey } },
		     &c->buffers->probed, 8);
	else if (c->offered.mr && !board->is_calm && board->seats[c->peer.seat].busy[COPYING] && !below(8)) {
		/* Taken away under a peer that is copying, and most likely stopped. */
		board->is_ending[c->peer.serial] = true;
		board->withdrawals++;
		retire(c);
	}
}

static void tick(void)
{
	int era = board->era, connected[WORKERS] = { 0 };
	bool is_tidy = true;

	for (struct connection *next, *c = LIST_FIRST(&me.connections); c; c = next) {
		next = LIST_NEXT(c, link);
		connected[c->peer.seat] |= c->peer.life == board->seats[c->peer.seat].life;
		is_tidy &= c->is_established && !is_expected_to_end(c) && !(board->is_hushed && (c->offered.mr || c->retired.mr));
		tend(c);
	}
	for (int seat = me.seat + 1; seat < WORKERS; seat++) {
		int life = board->seats[seat].listening_life;
		if (life && !connected[seat] && !board->lives[life].is_doomed)
			call(seat, life);
	}
	if (is_tidy)
		me.shown->tidy_era = era;
	me.shown->heartbeat = awake(me.seat);
	if (is_late(me.shown))
		me.shown->last_late_tick = now();
	me.shown->last_tick = now();
}

static void *idle(void *nothing)
{
	for (;;)
		pause();
	return nothing;
}

static void open_device(void)
{
	static uint64_t probed;
	struct sockaddr_in address = address_of(me.seat);
	struct rdma_cm_id *listener;
	struct ibv_port_attr port;

	enter(OPENING, 3000);
	me.events = MAKE(rdma_create_event_channel());
	MUST(rdma_create_id(me.events, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_bind_addr(listener, SA(address)));
	MUST(rdma_listen(listener, 0));
	leave(OPENING);
	MUST(ibv_query_port(listener->verbs, RIG_PORT, &port));
	me.dev = MAKE(calloc(1, sizeof *me.dev));
	*me.dev = (struct rig_dev){ listener->verbs, MAKE(ibv_alloc_pd(listener->verbs)),
				    .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET };
	me.channel = MAKE(ibv_create_comp_channel(me.dev->ctx));
	me.cq = MAKE(ibv_create_cq(me.dev->ctx, 4096, NULL, me.channel, 0));
	probed = me.life;
	me.probed = MAKE(ibv_reg_mr(me.dev->pd, &probed, sizeof probed, IBV_ACCESS_REMOTE_READ));
	/* The first pages that move beside a thread cost a descriptor, which the first census must include. */
	struct parcel first = make_parcel(LARGE);
	MUST(ibv_dereg_mr(MAKE(ibv_reg_mr(me.dev->pd, first.mapping, first.mapped, RIG_ACCESS))));
	MUST(munmap(first.mapping, first.mapped));
	MUST(fcntl(me.events->fd, F_SETFL, O_NONBLOCK));
	MUST(fcntl(me.channel->fd, F_SETFL, O_NONBLOCK));
	MUST(ibv_req_notify_cq(me.cq, 0));
	me.shown->listening_life = me.life;
}

__attribute__((noreturn)) static void work(int seat, int life)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	me.seat = seat;
	me.life = life;
	me.shown = &board->seats[seat];
	/* A program with threads has its pages moved in another way. */
	if (seat % 2)
		MUST(pthread_create(&thread, NULL, idle, NULL));
	open_device();
	for (int64_t next_tick = 0;;) {
		struct pollfd inputs[] = { { me.events->fd, POLLIN, 0 }, { me.channel->fd, POLLIN, 0 } };
		if (now() >= next_tick) {
			tick();
			next_tick = now() + TICK;
		}
		poll(inputs, 2, TICK / MS);
		if (inputs[1].revents)
			take_completions();
		while (inputs[0].revents && !rdma_get_cm_event(me.events, &event))
			take_event(event);
	}
}

#endif
