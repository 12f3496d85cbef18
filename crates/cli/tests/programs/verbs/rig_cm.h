/* Connections through librdmacm for the scenarios. Include this file first. */
#ifndef RIG_CM_H
#define RIG_CM_H

#include "rig.h"

#include <rdma/rdma_cma.h>

enum { REJ_TIMEOUT = 4, REJ_NO_LISTENER = 8, REJ_STALE = 10, REJ_CONSUMER = 28, REJ_VENDOR_OPTION = 35 };

#define SA(address) ((struct sockaddr *)&(address))

static inline struct rdma_cm_event *rig_cm_next(struct rig_end *e, enum rdma_cm_event_type awaited)
{
	struct rdma_cm_event *ev;
	CHECK(rig_readable(e->events->fd, rig_deadline), "expected %s, got no event",
	      rdma_event_str(awaited));
	MUST(rdma_get_cm_event(e->events, &ev));
	return ev;
}

/* The next event, which must be of this type; the caller acknowledges it. */
static inline struct rdma_cm_event *rig_cm_event(struct rig_end *e, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *ev;
	do /* time-waits end whenever they like */
		ev = rig_cm_next(e, type);
	while (ev->event == RDMA_CM_EVENT_TIMEWAIT_EXIT && ev->event != type && !rdma_ack_cm_event(ev));
	CHECK(ev->event == type, "expected %s, got %s (status %d)",
	      rdma_event_str(type), rdma_event_str(ev->event), ev->status);
	return ev;
}

static inline void rig_cm_await(struct rig_end *e, enum rdma_cm_event_type type)
{
	MUST(rdma_ack_cm_event(rig_cm_event(e, type)));
}

static inline void rig_cm_create(struct rig_end *e)
{
	*e = (struct rig_end){ .events = MAKE(rdma_create_event_channel()) };
	MUST(rdma_create_id(e->events, &e->id, NULL, RDMA_PS_TCP));
}

static inline void rig_cm_qp(struct rig_end *e)
{
	struct ibv_pd *pd = MAKE(ibv_alloc_pd(e->id->verbs));
	struct ibv_qp_init_attr init = rig_furnish(e, pd, IBV_QPT_RC);
	MUST(rdma_create_qp(e->id, pd, &init));
	e->qp = e->id->qp;
	e->cap = init.cap;
}

/* Binds a new id to a free port of CASE_ADDR and returns that address. */
static inline struct sockaddr_in rig_cm_bind(struct rig_end *e)
{
	struct sockaddr_in sin = rig_case_addr();
	rig_cm_create(e);
	MUST(rdma_bind_addr(e->id, (struct sockaddr *)&sin));
	sin.sin_port = rdma_get_src_port(e->id);
	CHECK(sin.sin_port, "binding to port 0: expected a port to be chosen, got 0");
	return sin;
}

static inline struct sockaddr_in rig_cm_listen(struct rig_end *e)
{
	struct sockaddr_in sin = rig_cm_bind(e);
	MUST(rdma_listen(e->id, 4));
	return sin;
}

/* Makes a new id ready for rdma_connect. */
static inline void rig_cm_resolve(struct rig_end *e, struct sockaddr_in to)
{
	int ms = rig_seconds * 200;
	rig_cm_create(e);
	MUST(rdma_resolve_addr(e->id, NULL, (struct sockaddr *)&to, ms));
	rig_cm_await(e, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(rdma_resolve_route(e->id, ms));
	rig_cm_await(e, RDMA_CM_EVENT_ROUTE_RESOLVED);
	rig_cm_qp(e);
}

/* Turns a listening end into the passive end of the next request, ready for
 * rdma_accept. The caller acknowledges the returned event. */
static inline struct rdma_cm_event *rig_cm_request(struct rig_end *e)
{
	struct rdma_cm_event *ev = rig_cm_event(e, RDMA_CM_EVENT_CONNECT_REQUEST);
	e->id = ev->id;
	rig_cm_qp(e);
	return ev;
}

static inline struct rdma_conn_param rig_cm_param(void)
{
	return (struct rdma_conn_param){ .responder_resources = 1, .initiator_depth = 1,
					 .retry_count = 7, .rnr_retry_count = RIG_RNR_FOREVER };
}

/* End a connects, end b accepts. */
static inline struct rig_pair *rig_cm_pair(struct rdma_conn_param asked,
					   struct rdma_conn_param answered)
{
	struct rig_pair *p = MAKE(calloc(1, sizeof *p));
	rig_cm_resolve(&p->a, rig_cm_listen(&p->b));
	MUST(rdma_connect(p->a.id, &asked));
	MUST(rdma_ack_cm_event(rig_cm_request(&p->b)));
	MUST(rdma_accept(p->b.id, &answered));
	rig_cm_await(&p->a, RDMA_CM_EVENT_ESTABLISHED);
	rig_cm_await(&p->b, RDMA_CM_EVENT_ESTABLISHED);
	return p;
}

/* The transport may pad private data, so more than len bytes is fine. */
static inline void rig_check_private(const char *what, struct rdma_cm_event *ev, int len,
				     unsigned seed)
{
	struct rdma_conn_param *c = &ev->param.conn;
	CHECK(c->private_data && c->private_data_len >= len,
	      "%s: expected at least %d bytes, got %d at %p",
	      what, len, c->private_data_len, c->private_data);
	rig_check_fill(what, c->private_data, len, seed);
}

static inline void rig_cm_status(struct rig_end *e, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *ev = rig_cm_event(e, type);
	CHECK_EQ(rdma_event_str(type), ev->status, status);
	MUST(rdma_ack_cm_event(ev));
}

static inline void rig_cm_no_event(const char *what, struct rig_end *e)
{
	rig_settle();
	CHECK(!rig_readable(e->events->fd, 0), "%s: expected no event, got one", what);
}

/* Starts a connection from a new id. */
static inline void rig_cm_call(struct rig_end *e, struct sockaddr_in to)
{
	struct rdma_conn_param param = rig_cm_param();
	rig_cm_resolve(e, to);
	MUST(rdma_connect(e->id, &param));
}

/* Sends a message from one end to the other, and checks it. */
static inline void rig_cm_deliver(struct rig_end *from, struct rig_end *to)
{
	static unsigned seed;
	rig_fill(from->buf, 100, ++seed);
	rig_recv(to, 1, 512, 100);
	rig_send(from, 2, 100, 0);
	rig_done("send", from->scq, 2);
	rig_done("receive", to->rcq, 1);
	rig_check_fill("message", to->buf + 512, 100, seed);
}

#endif
