/* Registered memory must obey madvise, mremap, munmap and mmap as any private memory does. */
#define _GNU_SOURCE
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH = 1 << 18, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };

static struct ibv_pd *pd;
static struct ibv_mr *mr;

static int is_shared(const char *address)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned long start, end;
	char permissions[5];
	int shared = 0;

	while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, permissions) == 3)
		shared |= start <= (unsigned long)address && (unsigned long)address < end && permissions[3] == 's';
	fclose(maps);
	return shared;
}

static int is_filled(const char *memory, size_t length, char byte)
{
	return memory[0] == byte && !memcmp(memory, memory + 1, length - 1);
}

/* Two lengths of ones, of which the first is registered and so has become shared memory. */
static char *registered(void)
{
	char *memory = mmap(NULL, 2 * LENGTH, WRITABLE, PRIVATE, -1, 0);

	assert(memory != MAP_FAILED && (!mr || !ibv_dereg_mr(mr)));
	memset(memory, 1, 2 * LENGTH);
	mr = ibv_reg_mr(pd, memory, LENGTH, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	assert(mr && is_shared(memory + LENGTH / 2));
	return memory;
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	assert(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	assert(context && (pd = ibv_alloc_pd(context)));

	char *memory = registered();
	assert(!madvise(memory, LENGTH, MADV_NORMAL) && is_shared(memory + LENGTH / 2));
	assert(!madvise(memory, LENGTH, MADV_DONTNEED));
	assert(is_filled(memory, LENGTH, 0) && is_filled(memory + LENGTH, LENGTH, 1));

	memory = registered();
	assert(!madvise(memory, LENGTH, MADV_FREE) && !is_shared(memory + LENGTH / 2));
	assert(is_filled(memory + LENGTH, LENGTH, 1));

	/* Only shared memory takes this advice. */
	memory = registered();
	assert(madvise(memory, LENGTH, MADV_REMOVE) == -1 && is_filled(memory, LENGTH, 1));

	memory = mremap(registered(), LENGTH, 64 * LENGTH, MREMAP_MAYMOVE);
	assert(memory != MAP_FAILED && !is_shared(memory));
	assert(is_filled(memory, LENGTH, 1) && is_filled(memory + LENGTH, 63 * LENGTH, 0));

	memory = registered();
	assert(!munmap(memory, LENGTH / 2) && !is_shared(memory + LENGTH / 2));
	assert(is_filled(memory + LENGTH / 2, LENGTH, 1));

	memory = registered();
	assert(mmap(memory, LENGTH / 2, WRITABLE, PRIVATE | MAP_FIXED, -1, 0) == memory);
	assert(!is_shared(memory + LENGTH / 2) && !ibv_dereg_mr(mr));
	assert(is_filled(memory, LENGTH / 2, 0) && is_filled(memory + LENGTH / 2, LENGTH, 1));

	puts("done");
	return 0;
}
