/* What a program may do to memory that is registered, or just was, with a peer that writes to it.
 *
 * UNADOPTED says that the allocator and the limits are such that no page is expected to move.
 * UNHOOKED says that libc's calls do not pass through the library, as with libvipl or in a Rust program. */
#include "../verbs/rig_process.h"

#include <linux/userfaultfd.h>
#include <malloc.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum { PAGE = 4096, SOME = 16 * PAGE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };

/* From a bin, from the top of the heap, and from a mapping of its own. */
static const size_t sizes[] = { 3 * PAGE + 100, 100000, 2 << 20 };

static struct rig_side *side;

struct order {
	uint64_t address;
	uint32_t rkey, length, seed, unused;
};

/* The peer writes whatever it is told to. */
static void start_peer(void)
{
	static uint8_t memory[RIG_LARGE];
	struct order order;

	side = rig_split();
	rig_join(side, memory);
	while (!side->child) {
		if (read(side->socket, &order, sizeof order) != sizeof order)
			_exit(0);
		struct ibv_sge sge = { (uintptr_t)memory, order.length, side->mr->lkey };
		struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1,
						.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { order.address, order.rkey } };
		struct ibv_wc wc;
		rig_fill(memory, order.length, order.seed);
		MUST(ibv_post_send(side->e.qp, &wr, &bad));
		CHECK(rig_poll(side->e.scq, &wc), "expected the peer's write to finish");
		rig_tell(side, wc.status);
	}
	MUST(ibv_dereg_mr(side->mr));
}

static enum ibv_wc_status try_write(const struct ibv_mr *mr, void *address, size_t length, unsigned seed)
{
	struct order order = { (uintptr_t)address, mr->rkey, length, seed, 0 };
	CHECK_EQ("ordering a write", write(side->socket, &order, sizeof order), sizeof order);
	return rig_hear(side);
}

static void peer_reaches(const struct ibv_mr *mr, unsigned seed)
{
	size_t length = mr->length < SOME ? mr->length : SOME;
	CHECK_EQ("the peer's write", try_write(mr, mr->addr, length, seed), IBV_WC_SUCCESS);
	rig_check_fill("what the peer wrote", mr->addr, length, seed);
}

static struct ibv_mr *enrol(void *memory, size_t length)
{
	return MAKE(ibv_reg_mr(side->e.dev->pd, memory, length, RIG_ACCESS));
}

static int is_shared(const void *address)
{
	FILE *maps = MAKE(fopen("/proc/self/maps", "r"));
	uintptr_t start, end;
	char rights[5];
	int shared = 0;

	while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, rights) == 3)
		shared |= start <= (uintptr_t)address && (uintptr_t)address < end && rights[3] == 's';
	fclose(maps);
	return shared;
}

/* If the pages did not move, most cases would test nothing. */
static struct ibv_mr *enrol_and_check(void *memory, size_t length, int can_move)
{
	struct ibv_mr *mr = enrol(memory, length);
	CHECK_EQ("whether the pages have moved", is_shared((char *)memory + length / 2), can_move && !getenv("UNADOPTED"));
	return mr;
}

/* Registers ones. */
static struct ibv_mr *adopt(void *memory, size_t length)
{
	return enrol_and_check(memset(memory, 1, length), length, 1);
}

/* Beside another thread, pages move only where userfaultfd guards them. */
static struct ibv_mr *adopt_guarded(void *memory, size_t length)
{
	int guard = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
	close(guard);
	return enrol_and_check(memory, length, guard >= 0);
}

static uint8_t *map(void *place, size_t length)
{
	void *memory = mmap(place, length, WRITABLE, PRIVATE | MAP_NORESERVE | (place ? MAP_FIXED : 0), -1, 0);
	CHECK(memory != MAP_FAILED, "mmap: errno %d", errno);
	return memory;
}

static void check_all(const char *what, const void *memory, size_t length, uint8_t byte)
{
	const uint8_t *bytes = memory;
	/* The compiler knows what calloc promises. */
	__asm__ volatile("" : "+r"(bytes) : : "memory");
	CHECK(bytes[0] == byte && !memcmp(bytes, bytes + 1, length - 1), "%s: expected %zu bytes of %d", what, length, byte);
}

static void await_success(pid_t child)
{
	int status;
	CHECK_EQ("waitpid", waitpid(child, &status, 0), child);
	CHECK_EQ("the child's status", status, 0);
}

/* ---- Other threads ---- */

static struct {
	volatile uint64_t *words;
	uint64_t sweeps;
	atomic_int is_over;
} counting;

static void *count_on_every_page(void *nothing)
{
	for (; !counting.is_over; counting.sweeps++)
		for (int page = 0; page < SOME / PAGE; page++)
			counting.words[page * PAGE / 8]++;
	return nothing;
}

static void no_store_of_another_thread_is_lost(void)
{
	struct sigaction action;
	pthread_t thread;

	start_peer();
	for (int round = 0; round < 10; round++) {
		/* Fresh pages, so that first touches race too. */
		counting = (typeof(counting)){ .words = round % 2 ? MAKE(calloc(1, SOME)) : (void *)map(NULL, SOME) };
		MUST(pthread_create(&thread, NULL, count_on_every_page, NULL));
		for (int i = 0; i < 5; i++)
			MUST(ibv_dereg_mr(adopt_guarded((void *)counting.words, SOME)));
		counting.is_over = 1;
		MUST(pthread_join(thread, NULL));
		for (int page = 0; page < SOME / PAGE; page++)
			CHECK_EQ("a page's count", counting.words[page * PAGE / 8], counting.sweeps);
	}
	MUST(sigaction(SIGSEGV, NULL, &action));
	CHECK(action.sa_handler == SIG_DFL, "expected SIGSEGV to be left to the program");
}

static void *take_lock(void *lock)
{
	MUST(pthread_mutex_lock(lock));
	return NULL;
}

static void a_thread_that_waits_on_a_lock_there_is_woken(void)
{
	uint8_t *memory = MAKE(calloc(1, SOME));
	pthread_mutex_t *lock = (void *)(memory + SOME / 2);
	pthread_t thread;

	start_peer();
	MUST(pthread_mutex_init(lock, NULL));
	take_lock(lock);
	MUST(pthread_create(&thread, NULL, take_lock, lock));
	usleep(10000);
	adopt_guarded(memory, SOME);
	MUST(pthread_mutex_unlock(lock));
	MUST(pthread_join(thread, NULL));
}

/* ---- Forks ---- */

static void a_fork_separates_a_region_and_its_neighbours(void)
{
	start_peer();
	for (size_t i = 0; i < COUNT(sizes); i++) {
		uint8_t *block = memset(MAKE(malloc(sizes[i] + 16)), 1, sizes[i] + 16);
		FILE *neighbour = MAKE(fopen("/dev/null", "w"));
		struct ibv_mr *mr = adopt(block + 8, sizes[i]);
		struct rig_side *s = rig_split();

		if (!s->child) {
			rig_hear(s);
			check_all("the child's copy", block, sizes[i] + 16, 1);
			free(memset(block, 2, sizes[i] + 16));
			check_all("the child's next block", MAKE(calloc(1, sizes[i])), sizes[i], 0);
			_exit(fputs("text", neighbour) < 0 || fclose(neighbour));
		}
		peer_reaches(mr, 1);
		rig_tell(s, 0);
		rig_reap(s, 0);
		rig_check_fill("the parent's copy", mr->addr, sizes[i] < SOME ? sizes[i] : SOME, 1);
		check_all("what lies before the region", block, 8, 1);
		peer_reaches(mr, 2);
	}
}

static void commands_can_be_started_in_every_way(void)
{
	start_peer();
	struct ibv_mr *mr = adopt(MAKE(malloc(SOME)), SOME);
	char *arguments[] = { strcpy((char *)mr->addr + SOME / 2, "true"), NULL };
	pid_t child;

	MUST(system(arguments[0]));
	MUST(posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ));
	await_success(child);
	if (!(child = vfork()))
		_exit(execvp(arguments[0], arguments));
	await_success(child);
	peer_reaches(mr, 1);
}

static void *register_own_stack(void *nothing)
{
	uint8_t frame[SOME];
	struct ibv_mr *mr = enrol(frame, sizeof frame);

	peer_reaches(mr, 1);
	pid_t child = fork();
	if (!child)
		_exit(frame[SOME / 2] != rig_byte(1, SOME / 2));
	await_success(child);
	MUST(ibv_dereg_mr(mr));
	return nothing;
}

static void a_registered_stack_can_fork(void)
{
	pthread_t thread;

	start_peer();
	register_own_stack(NULL);
	MUST(pthread_create(&thread, NULL, register_own_stack, NULL));
	MUST(pthread_join(thread, NULL));
}

static void a_mapped_file_gets_the_peers_writes(void)
{
	static uint8_t contents[SOME];
	int file = fileno(MAKE(tmpfile()));

	start_peer();
	MUST(ftruncate(file, SOME));
	peer_reaches(enrol(mmap(NULL, SOME, WRITABLE, MAP_SHARED, file, 0), SOME), 1);
	peer_reaches(enrol(mmap(NULL, SOME, WRITABLE, MAP_PRIVATE, file, 0), SOME), 2);
	CHECK_EQ("pread", pread(file, contents, SOME, 0), SOME);
	rig_check_fill("the file", contents, SOME, 1);
}

/* ---- Freeing and remapping ---- */

/* A registration cache frees first. An allocator that has discarded pages takes them for zeroes. */
static void freed_memory_comes_back_as_the_allocator_expects(void)
{
	start_peer();
	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		void *memory = MAKE(malloc(size));
		struct ibv_mr *stale = adopt(memory, size);

		peer_reaches(stale, 1);
		if (i % 2)
			MUST(ibv_dereg_mr(stale));
		free(memory);
		malloc_trim(0);
		check_all("calloc", memory = MAKE(calloc(1, size)), size, 0);
		memset(memory, 2, size);
		pid_t child = fork();
		if (!child) {
			check_all("the child's copy", memory, size, 2);
			_exit(0);
		}
		await_success(child);
		struct ibv_mr *fresh = enrol(memory, size);
		if (!(i % 2))
			MUST(ibv_dereg_mr(stale));
		check_all("the next block", memory, size, 2);
		peer_reaches(fresh, 3);
		MUST(ibv_dereg_mr(fresh));
		free(memory);
	}
}

static void realloc_keeps_the_contents_and_spares_other_regions(void)
{
	start_peer();
	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		struct ibv_mr *mr = adopt(MAKE(malloc(size)), size), *next = adopt(MAKE(malloc(size)), size);
		uint8_t *memory = mr->addr;

		if (i % 2)
			MUST(ibv_dereg_mr(mr));
		memory = MAKE(realloc(memory, 3 * size));
		memset(memory + size, 2, 2 * size);
		if (!(i % 2))
			MUST(ibv_dereg_mr(mr));
		check_all("the old part", memory, size, 1);
		check_all("the new part", memory + size, 2 * size, 2);
		check_all("the next region", next->addr, size, 1);
		MUST(ibv_dereg_mr(next));
		free(memory);
	}
}

static void a_mapping_can_grow_and_move(void)
{
	start_peer();
	struct ibv_mr *mr = adopt(map(NULL, SOME), SOME), *next = adopt(map(NULL, SOME), SOME);
	uint8_t *memory = mremap(mr->addr, SOME, 8 * SOME, MREMAP_MAYMOVE);

	CHECK(memory != MAP_FAILED, "mremap: errno %d", errno);
	check_all("the new part", memory + SOME, 7 * SOME, 0);
	memset(memory + SOME, 2, 7 * SOME);
	MUST(ibv_dereg_mr(mr));
	check_all("the old part", memory, SOME, 1);
	check_all("the new part", memory + SOME, 7 * SOME, 2);
	check_all("the next region", next->addr, SOME, 1);
}

static void deregistration_spares_what_took_the_place(void)
{
	start_peer();
	uint8_t *memory = map(NULL, SOME);
	struct ibv_mr *mr = adopt(memory, SOME);

	MUST(munmap(memory, SOME / 2));
	memset(map(memory, SOME / 2), 2, SOME / 2);
	CHECK_EQ("a write to the half that is left", try_write(mr, memory + SOME / 2, SOME / 2, 1), IBV_WC_SUCCESS);
	MUST(ibv_dereg_mr(mr));
	check_all("the new mapping", memory, SOME / 2, 2);
	rig_check_fill("the half that is left", memory + SOME / 2, SOME / 2, 1);
}

static void remap(void *memory, size_t length, size_t wanted, void *place)
{
	int flags = place == memory ? 0 : MREMAP_MAYMOVE | MREMAP_FIXED;
	CHECK(mremap(memory, length, wanted, flags, place) == place, "mremap: errno %d", errno);
}

/* A card would write to the old pages. */
static void a_late_write_spares_what_took_the_place(void)
{
	enum { HOLE, UNMAPPED, MOVED_AWAY, MAPPED_OVER, MOVED_OVER, CUT_OFF, WAYS };

	for (int way = 0; way < WAYS; way++) {
		start_peer();
		uint8_t *memory = map(NULL, PAGE + SOME) + PAGE, *elsewhere = map(NULL, SOME);
		struct ibv_mr *mr = adopt(memory + 8, SOME - 16);

		peer_reaches(mr, 1);
		if (way == HOLE || way == UNMAPPED)
			MUST(munmap(memory, SOME - 8));
		if (way == MOVED_AWAY)
			remap(memory, SOME, SOME, elsewhere);
		if (way == CUT_OFF)
			remap(memory - PAGE, PAGE + SOME, 1, memory - PAGE);
		if (way == MOVED_OVER)
			remap(elsewhere, SOME, SOME, memory);
		else if (way != HOLE)
			map(memory, SOME);
		CHECK_EQ("a write to unmapped memory", try_write(mr, mr->addr, mr->length, 2), IBV_WC_REM_ACCESS_ERR);
		MUST(ibv_dereg_mr(mr));
		if (way != HOLE)
			check_all("the new mapping", memory, SOME, 0);
	}
}

static void deregistered_memory_can_be_discarded(void)
{
	start_peer();
	uint8_t *memory = map(NULL, SOME);
	struct ibv_mr *mr = adopt(memory, SOME), copy = *mr;

	peer_reaches(mr, 1);
	MUST(ibv_dereg_mr(mr));
	MUST(madvise(memory, SOME, MADV_DONTNEED));
	CHECK_EQ("a write with the old key", try_write(&copy, memory, SOME, 2), IBV_WC_REM_ACCESS_ERR);
	check_all("discarded memory", memory, SOME, 0);
}

static void overlapping_regions_outlive_each_other(void)
{
	start_peer();
	uint8_t *memory = MAKE(malloc(2 * SOME));
	struct ibv_mr *first = adopt(memory, SOME), *second = adopt(memory + SOME / 2, SOME), *all = adopt(memory, 2 * SOME);

	peer_reaches(first, 1);
	MUST(ibv_dereg_mr(all));
	peer_reaches(second, 2);
	MUST(ibv_dereg_mr(second));
	peer_reaches(first, 3);
}

/* ---- Cost and limits ---- */

static void an_untouched_region_stays_uncommitted(void)
{
	enum { HUGE = 512 << 20 };
	struct rusage usage;

	start_peer();
	struct ibv_mr *mr = enrol(MAKE(calloc(1, HUGE)), HUGE);
	peer_reaches(mr, 1);
	pid_t child = fork();
	if (!child)
		_exit(0);
	await_success(child);
	MUST(ibv_dereg_mr(mr));
	MUST(getrusage(RUSAGE_SELF, &usage));
	CHECK(usage.ru_maxrss < HUGE / 4 / 1024, "%ld KiB were resident", usage.ru_maxrss);
}

/* Each would cost two mappings, of which a process has 65,530. */
static void scattered_regions_leave_the_program_its_mappings(void)
{
	enum { REGIONS = 33000 };
	struct ibv_mr *mr = NULL;

	start_peer();
	uint8_t *memory = MAKE(aligned_alloc(PAGE, 2 * PAGE * REGIONS));
	for (size_t i = 0; i < REGIONS; i++)
		mr = enrol(memory + 2 * PAGE * i, PAGE);
	peer_reaches(mr, 1);
	for (int i = 0; i < 100; i++)
		MUST(mprotect(map(NULL, 3 * PAGE) + PAGE, PAGE, PROT_NONE));
	MAKE(malloc(64 << 20));
}

static void a_limit_on_files_kills_nobody(void)
{
	start_peer();
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ PAGE, PAGE }));
	peer_reaches(enrol(memset(MAKE(malloc(SOME)), 1, SOME), SOME), 1);
}

/* A daemon does this when it has read its keys. It ends cross-memory attach, which worked when the two met. */
static void a_peer_can_become_undumpable(void)
{
	side = rig_split();
	/* Shared memory is not adopted. */
	uint8_t *memory = mmap(NULL, RIG_LARGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	rig_join(side, memory);
	for (unsigned seed = 1; seed <= 4; seed++) {
		if (seed == 3)
			MUST(prctl(PR_SET_DUMPABLE, 0));
		rig_meet(side);
		if (side->child == 0) {
			struct ibv_sge sge = { (uintptr_t)memory, RIG_LARGE, side->mr->lkey };
			struct ibv_send_wr *bad, wr = { .opcode = seed % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
							.sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
							.wr.rdma = { side->theirs.base, side->theirs.rkey } };
			rig_fill(memory, RIG_LARGE, seed);
			MUST(ibv_post_send(side->e.qp, &wr, &bad));
			rig_done("a large request", side->e.scq, 0);
		}
		rig_meet(side);
		rig_check_fill("what was written, or read back", memory, RIG_LARGE, seed - !(seed % 2));
	}
	if (side->child == 0)
		_exit(0);
	int status;
	CHECK(waitpid(side->child, &status, 0) > 0 && !status, "expected the peer to pass too");
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(no_store_of_another_thread_is_lost),
		CASE(a_thread_that_waits_on_a_lock_there_is_woken),
		CASE(a_fork_separates_a_region_and_its_neighbours),
		CASE(commands_can_be_started_in_every_way),
		CASE(a_registered_stack_can_fork),
		CASE(a_mapped_file_gets_the_peers_writes),
		CASE(freed_memory_comes_back_as_the_allocator_expects),
		CASE(realloc_keeps_the_contents_and_spares_other_regions),
		CASE(a_mapping_can_grow_and_move),
		CASE(deregistration_spares_what_took_the_place),
		CASE(deregistered_memory_can_be_discarded),
		CASE(overlapping_regions_outlive_each_other),
		CASE(an_untouched_region_stays_uncommitted),
		CASE(a_limit_on_files_kills_nobody),
		CASE(a_peer_can_become_undumpable),
		/* Without the hooks, the first of these fails, and the second would only take its time again. */
		CASE(a_late_write_spares_what_took_the_place),
		CASE(scattered_regions_leave_the_program_its_mappings),
	};
	return rig_main(argc, argv, cases, COUNT(cases) - (getenv("UNHOOKED") ? 2 : 0));
}
