/* The ends of connections, ids and channels in one process, in every order, and migration. */
#include "../verbs/rig_cm.h"

#include <fcntl.h>

static struct rig_pair *connected(void)
{
	return rig_cm_pair(rig_cm_param(), rig_cm_param());
}

static void disconnect_from(struct rig_end *first, struct rig_end *second)
{
	rig_cm_deliver(first, second);
	rig_recv(first, 3, 0, 8);
	rig_recv(second, 4, 0, 8);
	MUST(rdma_disconnect(first->id));
	rig_expect("the first end's receive", first->rcq, 3, IBV_WC_WR_FLUSH_ERR);
	rig_cm_status(second, RDMA_CM_EVENT_DISCONNECTED, 0);
	CHECK_EQ("the second end before it agrees", rig_state(second), IBV_QPS_RTS);
	rig_cm_no_event("the first end before the second agrees", first);

	MUST(rdma_disconnect(second->id));
	rig_expect("the second end's receive", second->rcq, 4, IBV_WC_WR_FLUSH_ERR);
	rig_cm_status(first, RDMA_CM_EVENT_DISCONNECTED, 0);
	rig_cm_await(first, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	rig_cm_await(second, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	MUST(rdma_disconnect(first->id));
	rig_cm_no_event("a second disconnection", first);
}

static void either_end_can_disconnect(void)
{
	struct rig_pair *p = connected(), *q = connected();
	disconnect_from(&p->a, &p->b);
	disconnect_from(&q->b, &q->a);
}

static void both_ends_can_disconnect_at_once(void)
{
	for (int i = 0; i < 50; i++) {
		struct rig_pair *p = connected();
		MUST(rdma_disconnect(p->a.id));
		MUST(rdma_disconnect(p->b.id));
		rig_cm_status(&p->a, RDMA_CM_EVENT_DISCONNECTED, 0);
		rig_cm_status(&p->b, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

static void a_send_that_was_received_completes_before_the_disconnection(void)
{
	for (int i = 0; i < 50; i++) {
		struct rig_pair *p = connected();
		rig_recv(&p->b, 1, 0, 8);
		rig_send(&p->a, 2, 8, 0);
		rig_done("receive", p->b.rcq, 1);
		MUST(rdma_disconnect(p->b.id));
		rig_cm_await(&p->a, RDMA_CM_EVENT_DISCONNECTED);
		MUST(rdma_disconnect(p->a.id));
		rig_done("send", p->a.scq, 2);
	}
}

/* As Valkey does: the id still points to the queue pair. */
static void an_id_can_be_destroyed_after_its_queue_pair(void)
{
	struct rig_pair *p = connected();
	MUST(ibv_destroy_qp(p->b.id->qp));
	MUST(rdma_destroy_id(p->b.id));
	rig_cm_status(&p->a, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void destroying_an_id_agrees_to_a_disconnection(void)
{
	struct rig_pair *p = connected();
	MUST(rdma_disconnect(p->a.id));
	CHECK(rig_readable(p->b.events->fd, rig_deadline), "expected an event");
	MUST(rdma_destroy_id(p->b.id));
	CHECK(!rig_readable(p->b.events->fd, 0), "expected the event to go with its id");
	rig_cm_status(&p->a, RDMA_CM_EVENT_DISCONNECTED, 0);
	MUST(ibv_destroy_qp(p->b.qp));
}

static void destroying_a_channel_ends_its_ids(void)
{
	struct rig_pair *p = connected();
	struct rig_end late;
	int fd = p->b.events->fd;

	rdma_destroy_event_channel(p->b.events);
	FAILS(fcntl(fd, F_GETFD), -1, EBADF);
	rig_cm_await(&p->a, RDMA_CM_EVENT_DISCONNECTED);
	rig_cm_call(&late, p->a.id->route.addr.dst_sin);
	rig_cm_status(&late, RDMA_CM_EVENT_REJECTED, REJ_NO_LISTENER);
}

static void a_listener_takes_only_untaken_requests_with_it(void)
{
	struct rig_end server, taken, untaken;
	struct sockaddr_in to = rig_cm_listen(&server);
	struct rdma_cm_id *listener = server.id;

	rig_cm_call(&taken, to);
	MUST(rdma_ack_cm_event(rig_cm_request(&server)));
	rig_cm_call(&untaken, to);
	CHECK(rig_readable(server.events->fd, rig_deadline), "expected a second request");
	MUST(rdma_destroy_id(listener));
	rig_cm_status(&untaken, RDMA_CM_EVENT_REJECTED, REJ_CONSUMER);
	MUST(rdma_accept(server.id, NULL));
	rig_cm_await(&taken, RDMA_CM_EVENT_ESTABLISHED);
	rig_cm_await(&server, RDMA_CM_EVENT_ESTABLISHED);
}

static int destroy_id(void *id)
{
	return rdma_destroy_id(id);
}

static void a_request_is_acknowledged_to_its_listener(void)
{
	struct rig_end server, client;

	rig_cm_call(&client, rig_cm_listen(&server));
	struct rig_call call = { .name = "rdma_destroy_id", .fn = destroy_id, .arg = server.id };
	struct rdma_cm_event *ev = rig_cm_event(&server, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(rdma_destroy_id(ev->id));
	rig_cm_status(&client, RDMA_CM_EVENT_REJECTED, REJ_CONSUMER);
	rig_call_blocks(&call);
	MUST(rdma_ack_cm_event(ev));
	rig_call_returns(&call);
}

static void a_client_that_gave_up_cannot_be_accepted(void)
{
	struct rig_end server, client, next;
	struct sockaddr_in to = rig_cm_listen(&server);

	rig_cm_call(&client, to);
	MUST(rdma_ack_cm_event(rig_cm_request(&server)));
	MUST(rdma_destroy_id(client.id));
	/* Messages keep their order, and an id has no events until it is accepted. */
	rig_cm_call(&next, to);
	rig_cm_await(&server, RDMA_CM_EVENT_CONNECT_REQUEST);
	FAILS(rdma_accept(server.id, NULL), -1, EINVAL);
}

static void waiting_events_migrate_with_their_id(void)
{
	struct rig_end server, client;

	rig_cm_call(&client, rig_cm_listen(&server));
	CHECK(rig_readable(server.events->fd, rig_deadline), "expected a request");
	struct rdma_event_channel *old = server.events;
	server.events = MAKE(rdma_create_event_channel());
	MUST(rdma_migrate_id(server.id, server.events));
	CHECK(!rig_readable(old->fd, 0) && server.id->channel == server.events, "expected the move");
	rdma_destroy_event_channel(old);
	MUST(rdma_ack_cm_event(rig_cm_request(&server)));
	MUST(rdma_accept(server.id, NULL));
	rig_cm_await(&client, RDMA_CM_EVENT_ESTABLISHED);
	rig_cm_await(&server, RDMA_CM_EVENT_ESTABLISHED);

	MUST(rdma_migrate_id(client.id, NULL));
	FAILS(rdma_migrate_id(client.id, NULL), -1, EINVAL);
	MUST(rdma_destroy_id(server.id));
	MUST(rdma_disconnect(client.id));
	CHECK_EQ("the event of a synchronous id", client.id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	MUST(rdma_destroy_id(client.id));
}

static int migrate(void *id)
{
	return rdma_migrate_id(id, rdma_create_event_channel());
}

static void migration_waits_for_acknowledgements(void)
{
	struct rig_pair *p = connected();
	struct rig_call call = { .name = "rdma_migrate_id", .fn = migrate, .arg = p->b.id };

	MUST(rdma_disconnect(p->a.id));
	struct rdma_cm_event *ev = rig_cm_event(&p->b, RDMA_CM_EVENT_DISCONNECTED);
	rig_call_blocks(&call);
	MUST(rdma_ack_cm_event(ev));
	rig_call_returns(&call);
}

static int get_event(void *channel)
{
	struct rdma_cm_event *ev;
	return rdma_get_cm_event(channel, &ev);
}

static int get_request(void *listener)
{
	struct rdma_cm_id *id;
	return rdma_get_request(listener, &id);
}

static void waits_can_be_cancelled_or_made_not_to_block(void)
{
	struct rdma_event_channel *channel = MAKE(rdma_create_event_channel());
	struct rdma_cm_id *listener;

	MUST(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_listen(listener, 0));
	struct rig_call calls[] = { { .name = "rdma_get_cm_event", .fn = get_event, .arg = channel },
				    { .name = "rdma_get_request", .fn = get_request, .arg = listener } };
	for (size_t i = 0; i < COUNT(calls); i++) {
		void *result;
		rig_call_blocks(&calls[i]);
		MUST(pthread_cancel(calls[i].thread));
		MUST(pthread_join(calls[i].thread, &result));
		CHECK(result == PTHREAD_CANCELED, "%s: expected a cancelled thread", calls[i].name);
	}
	MUST(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(get_event(channel), -1, EAGAIN);
	FAILS(rdma_get_cm_event(channel, NULL), -1, EINVAL);
	FAILS(rdma_ack_cm_event(NULL), -1, EINVAL);
	MUST(rdma_destroy_id(listener));
}

/* Debian's rping destroys its channel under a thread that may be between two calls. */
static void a_wait_on_a_destroyed_channel_fails_late(void)
{
	struct rdma_event_channel *channel = MAKE(rdma_create_event_channel());

	rdma_destroy_event_channel(channel);
	double start = rig_now();
	FAILS(get_event(channel), -1, EBADF);
	CHECK(rig_now() - start > 0.9, "expected time for the program to exit");
	/* One of these has the old one's address. */
	for (int i = 0; i < 10; i++) {
		channel = MAKE(rdma_create_event_channel());
		MUST(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
		FAILS(get_event(channel), -1, EAGAIN);
		rdma_destroy_event_channel(channel);
	}
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(either_end_can_disconnect),
		CASE(both_ends_can_disconnect_at_once),
		CASE(a_send_that_was_received_completes_before_the_disconnection),
		CASE(an_id_can_be_destroyed_after_its_queue_pair),
		CASE(destroying_an_id_agrees_to_a_disconnection),
		CASE(destroying_a_channel_ends_its_ids),
		CASE(a_listener_takes_only_untaken_requests_with_it),
		CASE(a_request_is_acknowledged_to_its_listener),
		CASE(a_client_that_gave_up_cannot_be_accepted),
		CASE(waiting_events_migrate_with_their_id),
		CASE(migration_waits_for_acknowledgements),
		CASE(waits_can_be_cancelled_or_made_not_to_block),
		CASE(a_wait_on_a_destroyed_channel_fails_late),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
