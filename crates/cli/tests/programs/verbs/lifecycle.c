/* Events, contexts, forks and what is left after closing. */
#include "rig.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>

static const struct rig_opts plain, with_channel = { .channel = 1 };

static int entries(const char *directory)
{
	DIR *listing = MAKE(opendir(directory));
	int count = 0;
	while (readdir(listing))
		count++;
	closedir(listing);
	return count;
}

static void destroy_end(struct rig_end *e)
{
	MUST(ibv_destroy_qp(e->qp));
	MUST(ibv_destroy_cq(e->scq));
	MUST(ibv_destroy_cq(e->rcq));
	if (e->channel)
		MUST(ibv_destroy_comp_channel(e->channel));
	MUST(ibv_dereg_mr(e->mr));
}

static void destroy_pair(struct rig_pair *p)
{
	destroy_end(&p->a);
	destroy_end(&p->b);
	MUST(ibv_dealloc_pd(p->a.dev->pd));
	MUST(ibv_close_device(p->a.dev->ctx));
}

static void check_nothing_is_left(int threads, int descriptors)
{
	/* A joined thread stays listed for a moment. */
	while (entries("/proc/self/task") != threads && rig_now() < rig_deadline)
		usleep(1000);
	CHECK_EQ("threads", entries("/proc/self/task"), threads);
	CHECK_EQ("descriptors", entries("/proc/self/fd"), descriptors);
}

static void closing_leaves_nothing(void)
{
	int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");

	for (int round = 0; round < 3; round++) {
		struct rig_pair *p = rig_rc_pair(with_channel);
		rig_exchange(p, 1);
		destroy_pair(p);
		check_nothing_is_left(threads, descriptors);
	}
}

/* The kernel destroys whatever a context still holds when it is closed. */
static void closing_destroys_what_remains(void)
{
	int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");
	struct rig_pair *p = rig_rc_pair(plain);

	rig_exchange(p, 1);
	MUST(ibv_close_device(p->a.dev->ctx));
	check_nothing_is_left(threads, descriptors);
	REFUSED(ibv_dereg_mr(p->a.mr), EINVAL);
}

static void contexts_talk_and_close_apart(void)
{
	struct rig_pair p, *other = rig_rc_pair(plain);

	rig_create(&p.a, rig_open(), IBV_QPT_RC, plain);
	rig_create(&p.b, rig_open(), IBV_QPT_RC, plain);
	CHECK(p.a.dev->ctx->async_fd != p.b.dev->ctx->async_fd, "expected an async_fd for each context");
	rig_connect(&p.a, rig_addr_of(&p.b));
	rig_connect(&p.b, rig_addr_of(&p.a));
	destroy_pair(other);
	rig_exchange(&p, 1);
}

static void *open_use_and_close(void *unused)
{
	for (int round = 0; round < 25; round++) {
		struct rig_pair *p = rig_rc_pair(with_channel);
		rig_exchange(p, 1);
		destroy_pair(p);
	}
	return unused;
}

static void threads_open_and_close_at_once(void)
{
	int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");
	pthread_t workers[4];

	for (size_t i = 0; i < COUNT(workers); i++)
		MUST(pthread_create(&workers[i], NULL, open_use_and_close, NULL));
	for (size_t i = 0; i < COUNT(workers); i++)
		MUST(pthread_join(workers[i], NULL));
	check_nothing_is_left(threads, descriptors);
}

static void a_forked_child_opens_afresh(void)
{
	struct rig_pair *p = rig_rc_pair(with_channel);
	int status;

	rig_exchange(p, 1);
	pid_t child = rig_fork();
	if (!child) {
		struct rig_pair *own = rig_rc_pair(plain);
		CHECK(own->a.qp->qp_num != p->a.qp->qp_num, "expected a number of the child's own");
		struct ibv_send_wr *bad;
		REFUSED(ibv_post_send(p->a.qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }, &bad), EACCES);
		/* Exit handlers tear down what a child inherited, which must not hurt either process. */
		destroy_pair(p);
		rig_exchange(own, 1);
		destroy_pair(own);
		exit(0);
	}
	CHECK_EQ("waitpid", waitpid(child, &status, 0), child);
	CHECK_EQ("the child's exit status", status, 0);
	memset(p->b.buf, RIG_BLANK, RIG_BUF);
	rig_exchange(p, 1);
}

static void nonblocking_descriptors_give_eagain(void)
{
	struct rig_pair *p = rig_rc_pair(with_channel);
	struct ibv_context *ctx = p->a.dev->ctx;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	CHECK(fcntl(ctx->async_fd, F_GETFD) & fcntl(p->b.channel->fd, F_GETFD) & FD_CLOEXEC,
	      "expected descriptors that close on exec");
	MUST(fcntl(ctx->async_fd, F_SETFL, O_NONBLOCK));
	MUST(fcntl(p->b.channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_async_event(ctx, &event), -1, EAGAIN);
	FAILS(ibv_get_cq_event(p->b.channel, &cq, &context), -1, EAGAIN);

	MUST(ibv_req_notify_cq(p->b.rcq, 0));
	rig_exchange(p, 1);
	rig_cq_event("the message", &p->b);
	FAILS(ibv_get_cq_event(p->b.channel, &cq, &context), -1, EAGAIN);

	/* Some programs acknowledge more events than they took. */
	ibv_ack_cq_events(p->b.rcq, 5);
	destroy_pair(p);
}

static void on_signal(int signal)
{
	(void)signal;
}

static int wait_is_interrupted(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	FAILS(ibv_get_cq_event(channel, &cq, &context), -1, EINTR);
	return 0;
}

static void a_signal_interrupts_a_wait(void)
{
	struct rig_call call = { .name = "ibv_get_cq_event", .fn = wait_is_interrupted,
				 .arg = rig_rc_pair(with_channel)->b.channel };

	MUST(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL));
	rig_call_blocks(&call);
	while (!call.returned && rig_now() < rig_deadline) {
		pthread_kill(call.thread, SIGUSR1);
		usleep(1000);
	}
	rig_call_returns(&call);
}

static int wait_for_async_event(void *ctx)
{
	struct ibv_async_event event;
	return ibv_get_async_event(ctx, &event);
}

static void a_waiting_thread_can_be_cancelled(void)
{
	struct rig_pair *p = rig_rc_pair(with_channel);
	struct rig_call calls[] = {
		{ .name = "ibv_get_cq_event", .fn = wait_is_interrupted, .arg = p->b.channel },
		{ .name = "ibv_get_async_event", .fn = wait_for_async_event, .arg = p->b.dev->ctx },
	};

	for (size_t i = 0; i < COUNT(calls); i++) {
		void *result;
		rig_call_blocks(&calls[i]);
		MUST(pthread_cancel(calls[i].thread));
		MUST(pthread_join(calls[i].thread, &result));
		CHECK(result == PTHREAD_CANCELED, "%s: expected it to be cancelled", calls[i].name);
	}
	destroy_pair(p);
}

static void a_wait_on_what_was_destroyed_fails(void)
{
	struct ibv_context *ctx = MAKE(ibv_open_device(MAKE(ibv_get_device_list(NULL))[0]));
	struct ibv_comp_channel *destroyed = MAKE(ibv_create_comp_channel(ctx)), *left = MAKE(ibv_create_comp_channel(ctx));
	struct ibv_cq *cq;
	void *context;

	MUST(ibv_destroy_comp_channel(destroyed));
	FAILS(ibv_get_cq_event(destroyed, &cq, &context), -1, EBADF);
	MUST(ibv_close_device(ctx));
	FAILS(ibv_get_cq_event(left, &cq, &context), -1, EBADF);
	FAILS(wait_for_async_event(ctx), -1, EBADF);
}

static void *work_with_a_cancellation_pending(void *finished)
{
	MUST(pthread_cancel(pthread_self()));
	struct rig_pair *p = rig_rc_pair(with_channel);
	struct ibv_wc wc;

	rig_recv(&p->b, 1, 0, 8);
	rig_send(&p->a, 2, 8, 0);
	while (!ibv_poll_cq(p->a.scq, 1, &wc))
		CHECK(rig_now() < rig_deadline, "expected the send to complete");
	destroy_pair(p);
	*(int *)finished = 1;
	pthread_testcancel();
	return NULL;
}

static void no_other_call_acts_on_a_cancellation(void)
{
	pthread_t thread;
	void *result;
	int finished = 0;

	MUST(pthread_create(&thread, NULL, work_with_a_cancellation_pending, &finished));
	MUST(pthread_join(thread, &result));
	CHECK(finished && result == PTHREAD_CANCELED, "expected the cancellation to wait for the thread's own test");
}

static void an_event_not_taken_dies_with_its_queue(void)
{
	struct rig_pair *p = rig_rc_pair(with_channel);
	struct ibv_cq *cq;
	void *context;

	MUST(ibv_req_notify_cq(p->b.rcq, 0));
	rig_exchange(p, 1);
	CHECK(rig_readable(p->b.channel->fd, rig_deadline), "expected an event");
	MUST(ibv_destroy_qp(p->b.qp));
	MUST(ibv_destroy_cq(p->b.rcq));
	MUST(fcntl(p->b.channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_cq_event(p->b.channel, &cq, &context), -1, EAGAIN);
}

static int destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp);
}

static void an_access_error_names_its_queue_pair(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct rig_call call = { .name = "ibv_destroy_qp", .fn = destroy_qp, .arg = p->b.qp };
	struct ibv_async_event event;

	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, 1, 8, (uintptr_t)p->b.buf + RIG_BUF - 7, p->b.mr->rkey);
	rig_expect("a write past the end", p->a.scq, 1, IBV_WC_REM_ACCESS_ERR);
	MUST(ibv_get_async_event(p->b.dev->ctx, &event));
	CHECK_EQ("the event", event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	CHECK(event.element.qp == p->b.qp, "expected the responder's queue pair");

	rig_call_blocks(&call);
	ibv_ack_async_event(&event);
	rig_call_returns(&call);
}

static void an_overrun_names_its_completion_queue(void)
{
	struct rig_pair *p = rig_rc_pair((struct rig_opts){ .depth = 64, .send_cqe = 2 });

	for (int i = 0; i <= p->a.scq->cqe; i++)
		rig_rdma(&p->a, IBV_WR_RDMA_WRITE, i, 0, 0, 0);
	CHECK(rig_async_event(p->a.dev, IBV_EVENT_CQ_ERR).element.cq == p->a.scq, "expected the full queue");
	destroy_pair(p);
}

static void vendor_libraries_load_and_decline_the_device(void)
{
	struct ibv_context *ctx = rig_open()->ctx;
	bool (*is_mlx5)(struct ibv_device *) =
		MAKE(dlsym(MAKE(dlopen("libmlx5.so.1", RTLD_NOW)), "mlx5dv_is_supported"));
	int (*query_efa)(struct ibv_context *, void *, uint32_t) =
		MAKE(dlsym(MAKE(dlopen("libefa.so.1", RTLD_NOW)), "efadv_query_device"));
	uint64_t attributes[8];

	CHECK(!is_mlx5(ctx->device), "expected libmlx5 to decline the device");
	REFUSED(query_efa(ctx, attributes, sizeof attributes), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(closing_leaves_nothing),
		CASE(closing_destroys_what_remains),
		CASE(contexts_talk_and_close_apart),
		CASE(threads_open_and_close_at_once),
		CASE(a_forked_child_opens_afresh),
		CASE(nonblocking_descriptors_give_eagain),
		CASE(a_signal_interrupts_a_wait),
		CASE(a_waiting_thread_can_be_cancelled),
		CASE(a_wait_on_what_was_destroyed_fails),
		CASE(no_other_call_acts_on_a_cancellation),
		CASE(an_event_not_taken_dies_with_its_queue),
		CASE(an_access_error_names_its_queue_pair),
		CASE(an_overrun_names_its_completion_queue),
		CASE(vendor_libraries_load_and_decline_the_device),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
