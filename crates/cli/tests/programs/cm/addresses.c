/* Binding, listening, resolving, options and names. */
#include "../verbs/rig_cm.h"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <netdb.h>

static struct sockaddr_storage address(const char *text, int port)
{
	struct sockaddr_storage any = { 0 };
	struct sockaddr_in *v4 = (void *)&any;
	struct sockaddr_in6 *v6 = (void *)&any;
	any.ss_family = strchr(text, ':') ? AF_INET6 : AF_INET;
	void *bytes = any.ss_family == AF_INET ? (void *)&v4->sin_addr : &v6->sin6_addr;
	CHECK_EQ(text, inet_pton(any.ss_family, text, bytes), 1);
	v4->sin_port = htons(port); /* at the same place in both */
	return any;
}

static int bind_to(struct rdma_cm_id *id, const char *text, int port)
{
	struct sockaddr_storage to = address(text, port);
	return rdma_bind_addr(id, SA(to));
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	MUST(rdma_create_id(NULL, &id, NULL, space));
	return id;
}

static int set_switch(struct rdma_cm_id *id, int name, int on)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &on, sizeof on);
}

static void only_a_real_address_ties_an_id_to_the_device(void)
{
	struct rdma_cm_id *wild = new_id(RDMA_PS_TCP), *tied = new_id(RDMA_PS_TCP);
	int count;
	struct ibv_context **devices = MAKE(rdma_get_devices(&count));
	union ibv_gid gid;

	CHECK(count == 1 && !devices[1], "expected one device, got %d", count);
	MUST(bind_to(wild, "0.0.0.0", 0));
	CHECK(!wild->verbs && ntohs(rdma_get_src_port(wild)) >= 32768, "expected a port and no device");
	FAILS(bind_to(tied, "192.0.2.1", 0), -1, EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(tied, &(struct sockaddr){ .sa_family = AF_UNIX }), -1, EINVAL);
	FAILS(rdma_bind_addr(tied, NULL), -1, EINVAL);
	MUST(bind_to(tied, "127.0.0.1", 0));
	FAILS(bind_to(tied, "127.0.0.1", 0), -1, EINVAL);
	CHECK(tied->verbs == devices[0] && tied->pd && tied->port_num == 1, "expected the device");
	CHECK(rdma_get_src_port(tied) != rdma_get_src_port(wild), "expected two ports");
	MUST(ibv_query_gid(tied->verbs, 1, 0, &gid));
	MUST(memcmp(&gid, &tied->route.addr.addr.ibaddr.sgid, sizeof gid));
	rdma_free_devices(devices);
	FAILS(rdma_create_id(NULL, &wild, NULL, 77), -1, EINVAL);
}

static void ports_conflict_as_in_linux(void)
{
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);

	MUST(bind_to(first, "127.0.0.1", 7000));
	FAILS(bind_to(second, "127.0.0.1", 7000), -1, EADDRINUSE);
	FAILS(bind_to(second, "0.0.0.0", 7000), -1, EADDRNOTAVAIL);
	FAILS(bind_to(second, "::", 7000), -1, EADDRNOTAVAIL);
	FAILS(bind_to(second, "127.0.0.1", 1023), -1, EACCES);
	MUST(bind_to(new_id(RDMA_PS_UDP), "127.0.0.1", 7000));
	MUST(bind_to(new_id(RDMA_PS_IB), "127.0.0.1", 7000));
	MUST(bind_to(new_id(RDMA_PS_TCP), "127.0.0.2", 7000));
	MUST(set_switch(second, RDMA_OPTION_ID_AFONLY, 1));
	MUST(bind_to(second, "::", 7000));
	MUST(rdma_destroy_id(first));
	MUST(bind_to(new_id(RDMA_PS_TCP), "127.0.0.1", 7000));
}

static void a_port_is_reused_until_somebody_listens(void)
{
	struct rdma_cm_id *ids[3];
	for (int i = 0; i < 3; i++) {
		ids[i] = new_id(RDMA_PS_TCP);
		MUST(set_switch(ids[i], RDMA_OPTION_ID_REUSEADDR, 1));
	}
	MUST(bind_to(ids[0], "127.0.0.1", 7001));
	MUST(bind_to(ids[1], "127.0.0.1", 7001));
	FAILS(bind_to(new_id(RDMA_PS_TCP), "127.0.0.1", 7001), -1, EADDRINUSE);
	FAILS(set_switch(ids[0], RDMA_OPTION_ID_REUSEADDR, 0), -1, EINVAL);
	FAILS(rdma_listen(ids[0], 1), -1, EADDRINUSE);
	MUST(rdma_destroy_id(ids[1]));
	MUST(rdma_listen(ids[0], 1));
	FAILS(rdma_listen(ids[0], 1), -1, EINVAL);
	FAILS(bind_to(ids[2], "127.0.0.1", 7001), -1, EADDRINUSE);
}

static void resolution_goes_step_by_step(void)
{
	struct rig_end e;
	struct sockaddr_storage foreign = address("192.0.2.1", 7), own = address("127.0.0.1", 7);
	struct sockaddr_storage v6 = address("::1", 7);
	struct rdma_conn_param param = rig_cm_param();
	struct ibv_port_attr port;
	uint8_t tos = 32;

	rig_cm_create(&e);
	FAILS(rdma_resolve_route(e.id, 10), -1, EINVAL);
	FAILS(rdma_resolve_addr(e.id, NULL, NULL, 10), -1, EINVAL);
	FAILS(rdma_disconnect(e.id), -1, EINVAL);
	FAILS(rdma_accept(e.id, &param), -1, EINVAL);
	FAILS(rdma_reject(e.id, NULL, 0), -1, EINVAL);
	FAILS(rdma_create_qp(e.id, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC }), -1, EINVAL);
	MUST(rdma_resolve_addr(e.id, NULL, SA(foreign), 10));
	rig_cm_status(&e, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
	FAILS(rdma_resolve_addr(e.id, NULL, SA(v6), 10), -1, EINVAL);
	MUST(rdma_resolve_addr(e.id, NULL, SA(own), 10));
	rig_cm_status(&e, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK_EQ("source", ntohl(e.id->route.addr.src_sin.sin_addr.s_addr), INADDR_LOOPBACK);
	CHECK_EQ("destination's port", ntohs(rdma_get_dst_port(e.id)), 7);
	CHECK_EQ("paths", e.id->route.num_paths, 0);
	FAILS(rdma_connect(e.id, &param), -1, EINVAL);
	FAILS(rdma_listen(e.id, 1), -1, EINVAL);

	MUST(rdma_set_option(e.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	MUST(rdma_resolve_route(e.id, 10));
	rig_cm_status(&e, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	MUST(ibv_query_port(e.id->verbs, 1, &port));
	CHECK_EQ("paths", e.id->route.num_paths, 1);
	CHECK_EQ("dlid", ntohs(e.id->route.path_rec->dlid), port.lid);
	CHECK_EQ("mtu", e.id->route.path_rec->mtu, port.active_mtu);
	CHECK_EQ("traffic class", e.id->route.path_rec->traffic_class, tos);
	FAILS(rdma_resolve_route(e.id, 10), -1, EINVAL);
	FAILS(rdma_resolve_addr(new_id(RDMA_PS_TCP), NULL, SA(foreign), 10), -1, ENODEV);
}

/* The event that a request to `to` causes: at the server if it gets there, else at the client. */
static int reaches(struct rig_end *server, struct sockaddr *to)
{
	struct rig_end client = { .events = server->events };
	struct rdma_conn_param param = { .qp_num = 5 };

	client.id = new_id(RDMA_PS_TCP);
	MUST(rdma_resolve_addr(client.id, NULL, to, 10));
	MUST(rdma_resolve_route(client.id, 10));
	MUST(rdma_migrate_id(client.id, client.events));
	MUST(rdma_connect(client.id, &param));
	struct rdma_cm_event *ev = rig_cm_next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = ev->id;
	int reached = ev->event == RDMA_CM_EVENT_CONNECT_REQUEST;
	size_t size = to->sa_family == AF_INET ? 8 : 24; /* family, port and address */
	CHECK_EQ("status", ev->status, reached ? 0 : REJ_NO_LISTENER);
	MUST(rdma_ack_cm_event(ev));
	if (reached) {
		MUST(memcmp(rdma_get_local_addr(id), to, size));
		MUST(memcmp(rdma_get_peer_addr(id), rdma_get_local_addr(client.id), size));
	}
	MUST(rdma_destroy_id(client.id));
	if (reached)
		MUST(rdma_destroy_id(id));
	return reached;
}

static void listeners_serve_their_addresses(void)
{
	static const struct { const char *bound; int one_family, v4, other_v4, v6; } rows[] = {
		{ "0.0.0.0", 1, 1, 1, 0 }, { "127.0.0.1", 1, 1, 0, 0 }, { "::", 0, 1, 1, 1 },
		{ "::", 1, 0, 0, 1 },      { "::1", 0, 0, 0, 1 },
	};
	for (size_t i = 0; i < COUNT(rows); i++) {
		struct rig_end server;
		struct sockaddr_storage v4 = address("127.0.0.1", 7002), v6 = address("::1", 7002);
		struct sockaddr_storage other_v4 = address("127.0.0.2", 7002);
		rig_cm_create(&server);
		if (strchr(rows[i].bound, ':') && rows[i].one_family)
			MUST(set_switch(server.id, RDMA_OPTION_ID_AFONLY, 1));
		MUST(bind_to(server.id, rows[i].bound, 7002));
		MUST(rdma_listen(server.id, 0));
		CHECK_EQ(rows[i].bound, reaches(&server, SA(v4)), rows[i].v4);
		CHECK_EQ(rows[i].bound, reaches(&server, SA(other_v4)), rows[i].other_v4);
		CHECK_EQ(rows[i].bound, reaches(&server, SA(v6)), rows[i].v6);
		MUST(rdma_destroy_id(server.id));
	}
}

static void every_ipv4_address_of_the_host_is_the_devices(void)
{
	struct rig_end server;
	struct ifaddrs *all;
	int tried = 0;

	rig_cm_create(&server);
	MUST(rdma_listen(server.id, 1));
	MUST(getifaddrs(&all));
	for (struct ifaddrs *each = all; each; each = each->ifa_next) {
		if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET)
			continue;
		((struct sockaddr_in *)each->ifa_addr)->sin_port = rdma_get_src_port(server.id);
		CHECK(reaches(&server, each->ifa_addr), "%s: expected a request", each->ifa_name);
		tried++;
	}
	CHECK(tried, "expected at least the loopback address");
}

static void options_check_their_sizes_and_a_path_can_be_given(void)
{
	struct rig_end server, client;
	struct sockaddr_in to = rig_cm_listen(&server);
	struct rdma_conn_param param = rig_cm_param();
	uint8_t timeout = 11;
	int wide = 1;

	rig_cm_create(&client);
	FAILS(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &wide, sizeof wide), -1, EINVAL);
	FAILS(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &wide, 1), -1, EINVAL);
	FAILS(rdma_set_option(client.id, RDMA_OPTION_ID, 99, &wide, sizeof wide), -1, ENOSYS);
	FAILS(rdma_set_option(client.id, 99, 0, &wide, sizeof wide), -1, ENOSYS);
	FAILS(rdma_set_option(new_id(RDMA_PS_UDP), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
	      -1, EINVAL);
	MUST(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	MUST(rdma_resolve_addr(client.id, NULL, SA(to), 10));
	rig_cm_await(&client, RDMA_CM_EVENT_ADDR_RESOLVED);

	struct ibv_port_attr port;
	MUST(ibv_query_port(client.id->verbs, 1, &port));
	struct ibv_path_data data = { .path = {
		.dgid = client.id->route.addr.addr.ibaddr.dgid, .sgid = client.id->route.addr.addr.ibaddr.sgid,
		.dlid = htons(port.lid), .slid = htons(port.lid), .pkey = 0xffff, .qosclass_sl = htons(3),
		.mtu = 0x80 | IBV_MTU_512, .packetlifetime = 0x80 | 18 } };
	FAILS(rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data), -1, EINVAL);
	data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	MUST(rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
	rig_cm_await(&client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	rig_cm_qp(&client);
	MUST(rdma_connect(client.id, &param));
	MUST(rdma_ack_cm_event(rig_cm_request(&server)));
	MUST(rdma_accept(server.id, NULL));
	rig_cm_await(&client, RDMA_CM_EVENT_ESTABLISHED);
	CHECK_EQ("the client's timeout", rig_query(&client, IBV_QP_TIMEOUT).timeout, timeout);
	CHECK_EQ("the server's timeout", rig_query(&server, IBV_QP_TIMEOUT).timeout, 19);
	CHECK_EQ("mtu", rig_query(&server, IBV_QP_PATH_MTU).path_mtu, IBV_MTU_512);
	CHECK_EQ("service level", rig_query(&server, IBV_QP_AV).ah_attr.sl, 3);
	rig_cm_deliver(&client, &server);
}

static void names_become_addresses(void)
{
	struct sockaddr_storage source = address("::1", 0), wanted = address("::1", 7003);
	struct rdma_addrinfo *found, hints = { .ai_flags = RAI_PASSIVE, .ai_family = AF_INET,
					       .ai_port_space = RDMA_PS_UDP };

	MUST(rdma_getaddrinfo(NULL, "7003", &hints, &found));
	CHECK(found->ai_flags == RAI_PASSIVE && found->ai_qp_type == IBV_QPT_UD && !found->ai_dst_addr &&
	      found->ai_src_len == sizeof(struct sockaddr_in), "expected a passive datagram address");
	rdma_freeaddrinfo(found);

	hints = (struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST, .ai_src_addr = SA(source),
					.ai_src_len = sizeof(struct sockaddr_in6) };
	MUST(rdma_getaddrinfo("::1", "7003", &hints, &found));
	CHECK(found->ai_family == AF_INET6 && found->ai_qp_type == IBV_QPT_RC &&
	      found->ai_port_space == RDMA_PS_TCP, "expected a reliable IPv6 address");
	MUST(memcmp(found->ai_dst_addr, &wanted, sizeof(struct sockaddr_in6)));
	MUST(memcmp(found->ai_src_addr, &source, sizeof(struct sockaddr_in6)));
	rdma_freeaddrinfo(found);

	CHECK_EQ("a name that is no number", rdma_getaddrinfo("not a number", "1", &hints, &found), EAI_NONAME);
	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &found), -1, EINVAL);
}

/* Newer than Debian 12's headers. */
static void newer_calls_make_events(void)
{
	enum { ADDRINFO_RESOLVED = 16, USER = 18 };
	int (*resolve)(struct rdma_cm_id *, const char *, const char *, void *) =
		MAKE(dlvsym(RTLD_DEFAULT, "rdma_resolve_addrinfo", "RDMACM_1.4"));
	int (*query)(struct rdma_cm_id *, struct rdma_addrinfo **) =
		MAKE(dlvsym(RTLD_DEFAULT, "rdma_query_addrinfo", "RDMACM_1.4"));
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) =
		MAKE(dlvsym(RTLD_DEFAULT, "rdma_write_cm_event", "RDMACM_1.4"));
	struct rig_end e;
	struct rdma_addrinfo *found;
	uint64_t argument;

	rig_cm_create(&e);
	FAILS(query(e.id, &found), -1, ENOENT);
	MUST(resolve(e.id, "127.0.0.1", "9", NULL));
	FAILS(resolve(e.id, "127.0.0.1", "9", NULL), -1, EBUSY);
	rig_cm_await(&e, (int)ADDRINFO_RESOLVED);
	MUST(query(e.id, &found));
	CHECK_EQ("port", ntohs(((struct sockaddr_in *)found->ai_dst_addr)->sin_port), 9);

	FAILS(write_event(e.id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), -1, EINVAL);
	MUST(write_event(e.id, USER, 5, 1ull << 40));
	struct rdma_cm_event *ev = rig_cm_event(&e, (int)USER);
	memcpy(&argument, &ev->param, sizeof argument);
	CHECK(ev->status == 5 && argument == 1ull << 40, "expected the status and the argument back");
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(only_a_real_address_ties_an_id_to_the_device),
		CASE(ports_conflict_as_in_linux),
		CASE(a_port_is_reused_until_somebody_listens),
		CASE(resolution_goes_step_by_step),
		CASE(listeners_serve_their_addresses),
		CASE(every_ipv4_address_of_the_host_is_the_devices),
		CASE(options_check_their_sizes_and_a_path_can_be_given),
		CASE(names_become_addresses),
		CASE(newer_calls_make_events),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
