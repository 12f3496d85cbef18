/* Prints what the calls that need no device return, to compare two libraries. */
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

/* Exported, but no longer declared by the headers. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *dst, struct ib_uverbs_ah_attr *src);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *dst, struct ib_uverbs_qp_attr *src);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *dst, struct ib_user_path_rec *src);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *dst, struct ibv_sa_path_rec *src);

/* Fills a struct with bytes that all differ. */
static void *numbered(void *object, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)object)[i] = i + 1;
	return object;
}

/* Leaves out the padding, which may hold anything, by printing the bytes from one field to the end of another. */
#define SHOW(object, first, last) do { \
	printf(#object "." #first ":"); \
	for (uint8_t *byte = (uint8_t *)&object.first; byte < (uint8_t *)(&object.last + 1); byte++) \
		printf(" %02x", *byte); \
	printf("\n"); \
} while (0)

static void show_path(struct ibv_ah_attr path)
{
	SHOW(path, grh.dgid, grh.traffic_class);
	SHOW(path, dlid, port_num);
}

static void show_copies(void)
{
	struct ib_uverbs_qp_attr kernel_attr;
	struct ib_user_path_rec kernel_record, back;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .rate_limit = 5 };
	struct ibv_ah_attr path;
	struct ibv_sa_path_rec record;

	ibv_copy_qp_attr_from_kern(&attr, numbered(&kernel_attr, sizeof kernel_attr));
	SHOW(attr, qp_state, cap);
	SHOW(attr, pkey_index, alt_timeout);
	SHOW(attr, rate_limit, rate_limit);
	show_path(attr.ah_attr);
	show_path(attr.alt_ah_attr);
	ibv_copy_ah_attr_from_kern(&path, &kernel_attr.ah_attr);
	show_path(path);
	ibv_copy_path_rec_from_kern(&record, numbered(&kernel_record, sizeof kernel_record));
	SHOW(record, dgid, traffic_class);
	SHOW(record, reversible, numb_path);
	SHOW(record, pkey, preference);
	ibv_copy_path_rec_to_kern(&back, &record);
	SHOW(back, dgid, preference);
}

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
	show_copies();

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
