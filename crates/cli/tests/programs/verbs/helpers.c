/* Prints what the calls that need no device return, to compare two libraries. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

/* Exported, but no longer declared by the headers. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);

int main(int argc, char **argv)
{
	for (int i = -3; i < 40; i++) {
		int mbps = ibv_rate_to_mbps(i);
		printf("%d: %s | %s | %s | %s | %s\n", i, ibv_wc_status_str(i), ibv_event_type_str(i),
		       ibv_port_state_str(i), ibv_node_type_str(i), rdma_event_str(i));
		printf("rate %d: x%d, %d Mb/s, back %d, %d\n", i, ibv_rate_to_mult(i), mbps,
		       mbps_to_ibv_rate(mbps), mbps_to_ibv_rate(mbps + 1));
	}
	for (int i = -3; i < 500; i++)
		printf("multiple %d: %d\n", i, mult_to_ibv_rate(i));
	printf("fork: %d\n", ibv_fork_init());

	/* The arguments are a directory and names within it. */
	for (int i = 2; i < argc; i++) {
		for (size_t size = 1; size < 10; size++) {
			char text[16] = "";
			int length = ibv_read_sysfs_file(argv[1], argv[i], text, size);
			printf("%s in %zu: %d '%s'\n", argv[i], size, length, length < 0 ? "" : text);
		}
	}
	return 0;
}
