/* Point-to-point messages, collectives and one-sided access among any number of ranks, with every byte checked. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition, ...) do { \
	if (!(condition)) { \
		fprintf(stderr, "rank %d, line %d: ", rank, __LINE__); \
		fprintf(stderr, __VA_ARGS__); \
		fputc('\n', stderr); \
		MPI_Abort(MPI_COMM_WORLD, 1); \
	} \
} while (0)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD

enum { KIB = 1 << 10, MIB = 1 << 20, GUARD = 64, BLANK = 0xee };

static int rank, ranks, left, right;

/* ---- Buffers ---- */

/* Differs with the seed and from page to page, so that a stale or misplaced piece shows. */
static uint8_t byte_at(unsigned seed, size_t place)
{
	return (uint32_t)(place + seed * 0x01234567u) * 0x9e3779b1u >> 24;
}

static uint8_t *blank(size_t size)
{
	uint8_t *bytes = malloc(size + GUARD);
	CHECK(bytes, "no memory for %zu bytes", size);
	return memset(bytes, BLANK, size + GUARD);
}

static uint8_t *fill(uint8_t *bytes, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = byte_at(seed, i);
	return bytes;
}

static void verify(const char *what, const uint8_t *bytes, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		CHECK(bytes[i] == byte_at(seed, i), "%s: byte %zu of %zu is wrong", what, i, size);
}

static void release(uint8_t *bytes, size_t size)
{
	for (size_t i = size; i < size + GUARD; i++)
		CHECK(bytes[i] == BLANK, "byte %zu of a buffer of %zu was written", i, size);
	free(bytes);
}

/* ---- Point to point ---- */

/* Fresh buffers each time, so that a registration cache meets addresses that were freed and reused. */
static void pass_round_the_ring(int size)
{
	uint8_t *out = fill(blank(size), size, size + rank), *in = blank(size);
	MPI_Status status;
	int received;

	MPI_Sendrecv(out, size, MPI_BYTE, right, 0, in, size, MPI_BYTE, left, 0, WORLD, &status);
	MPI_Get_count(&status, MPI_BYTE, &received);
	CHECK(received == size, "expected %d bytes, got %d", size, received);
	verify("a message", in, size, size + left);
	release(out, size);
	release(in, size);
}

static void every_size(void)
{
	for (int size = 1; size <= 64 * MIB; size *= 2) {
		if (size <= 4 * MIB)
			pass_round_the_ring(size - 1);
		pass_round_the_ring(size);
	}
}

static void reused_buffers(void)
{
	enum { SIZE = 2 * MIB + 5, ROUNDS = 6 };
	uint8_t *out = blank(SIZE), *in = blank(SIZE);

	for (int round = 0; round < ROUNDS; round++) {
		fill(out, SIZE, round * ranks + rank);
		MPI_Sendrecv(out, SIZE, MPI_BYTE, left, 0, in, SIZE, MPI_BYTE, right, 0, WORLD, MPI_STATUS_IGNORE);
		verify("a reused buffer", in, SIZE, round * ranks + right);
	}
	release(out, SIZE);
	release(in, SIZE);
}

/* More messages than a transport has credits for, sent before anyone receives. Each sender's keep their order. */
static void a_flood_of_unexpected_messages(void)
{
	enum { MESSAGES = 600, STEP = 29, ROOM = MESSAGES * STEP };
	uint8_t *out = blank(MESSAGES * ROOM), *in = blank(ROOM);
	MPI_Request requests[MESSAGES];
	int next[ranks];

	for (int i = 0; i < MESSAGES && rank != 0; i++)
		MPI_Isend(fill(out + i * ROOM, i * STEP, i + rank), i * STEP, MPI_BYTE, 0, i, WORLD, &requests[i]);
	MPI_Barrier(WORLD);
	if (rank != 0)
		MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
	memset(next, 0, sizeof next);
	for (int i = 0; i < MESSAGES * (ranks - 1) && rank == 0; i++) {
		MPI_Status status;
		MPI_Recv(in, ROOM, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		int from = status.MPI_SOURCE, number = next[from]++;
		CHECK(status.MPI_TAG == number, "expected message %d of rank %d, got %d", number, from, status.MPI_TAG);
		verify("an unexpected message", in, number * STEP, number + from);
	}
	release(out, MESSAGES * ROOM);
	release(in, ROOM);
}

static void a_strided_synchronous_send(void)
{
	enum { BLOCKS = 500, BLOCK = 1000, STRIDE = 1500, SIZE = BLOCKS * STRIDE };
	uint8_t *out = fill(blank(SIZE), SIZE, rank), *in = blank(SIZE);
	MPI_Datatype strided;
	MPI_Request request;

	MPI_Type_vector(BLOCKS, BLOCK, STRIDE, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	MPI_Irecv(in, 1, strided, left, 0, WORLD, &request);
	MPI_Ssend(out, 1, strided, right, 0, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (size_t i = 0; i < SIZE; i++)
		CHECK(in[i] == (i % STRIDE < BLOCK ? byte_at(left, i) : BLANK), "strided byte %zu is wrong", i);
	MPI_Type_free(&strided);
	release(out, SIZE);
	release(in, SIZE);
}

static void point_to_point(void)
{
	every_size();
	reused_buffers();
	a_flood_of_unexpected_messages();
	a_strided_synchronous_send();
}

/* ---- Collectives ---- */

static void distribute(int size)
{
	uint8_t *out = blank(size * ranks), *in = blank(size * ranks);

	for (int root = 0; root < ranks; root++) {
		if (rank == root)
			fill(in, size, root);
		MPI_Bcast(in, size, MPI_BYTE, root, WORLD);
		verify("a broadcast", in, size, root);
	}
	MPI_Allgather(fill(out, size, 10 + rank), size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++) {
		verify("a gathered piece", in + peer * size, size, 10 + peer);
		fill(out + peer * size, size, 100 * rank + peer);
	}
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify("an exchanged piece", in + peer * size, size, 100 * peer + rank);
	release(out, size * ranks);
	release(in, size * ranks);
}

static void reduce(int count)
{
	size_t size = count * sizeof(int);
	int *terms = (int *)blank(size), *sums = (int *)blank(size);
	MPI_Request request;

	for (int i = 0; i < count; i++)
		terms[i] = (i + 1) * (rank + 1);
	MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < count; i++)
		CHECK(sums[i] == (i + 1) * ranks * (ranks + 1) / 2, "sum %d of %d is %d", i, count, sums[i]);
	MPI_Iscan(terms, sums, count, MPI_INT, MPI_SUM, WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		CHECK(sums[i] == (i + 1) * (rank + 1) * (rank + 2) / 2, "prefix %d of %d is %d", i, count, sums[i]);
	release((uint8_t *)terms, size);
	release((uint8_t *)sums, size);
}

static void collectives(void)
{
	static const int sizes[] = { 1, 5 * KIB + 1, MIB + 3 };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		distribute(sizes[i]);
		reduce(sizes[i]);
	}
}

/* ---- One-sided ---- */

static void put_and_get(int size)
{
	uint8_t *exposed = blank(size), *local = blank(size);
	MPI_Win window;

	MPI_Win_create(exposed, size, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(fill(local, size, rank), size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	verify("a put", exposed, size, left);

	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, left, 0, window);
	MPI_Get(local, size, MPI_BYTE, left, 0, size, MPI_BYTE, window);
	MPI_Win_unlock(left, window);
	verify("a get", local, size, (left + ranks - 1) % ranks);
	MPI_Win_free(&window);
	release(exposed, size);
	release(local, size);
}

/* All ranks contend for three words of rank 0. */
static void atomics(void)
{
	enum { TICKETS, SUM, WINNER, WORDS, TURNS = 20 };
	int64_t words[WORDS] = { 0 }, one = 1, nobody = 0, self = rank + 1, ticket, before = -1;
	int64_t mine[2] = { 0 }, all[2], draws = ranks * TURNS;
	MPI_Win window;

	MPI_Win_create(words, sizeof words, sizeof words[0], MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int turn = 0; turn < TURNS; turn++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, TICKETS, MPI_SUM, window);
		MPI_Accumulate(&self, 1, MPI_INT64_T, 0, SUM, 1, MPI_INT64_T, MPI_SUM, window);
		MPI_Win_flush(0, window);
		mine[0] += ticket;
	}
	/* Open MPI 4's osc/rdma crashes when a rank swaps in its own window, on shared memory too. */
	if (rank != 0)
		MPI_Compare_and_swap(&self, &nobody, &before, MPI_INT64_T, 0, WINNER, window);
	MPI_Win_unlock_all(window);
	mine[1] = before == nobody ? self : 0;
	MPI_Allreduce(mine, all, 2, MPI_INT64_T, MPI_SUM, WORLD);
	MPI_Win_free(&window);

	CHECK(all[0] == draws * (draws - 1) / 2, "a ticket was drawn twice");
	if (rank == 0) {
		CHECK(words[TICKETS] == draws && words[SUM] == draws * (ranks + 1) / 2, "an addition was lost");
		CHECK(words[WINNER] != nobody && words[WINNER] == all[1], "expected one winner of the swap");
	}
}

static void one_sided(void)
{
	static const int sizes[] = { 8, 5 * KIB + 1, 8 * MIB + 3 };

	for (size_t i = 0; i < COUNT(sizes); i++)
		put_and_get(sizes[i]);
	atomics();
}

static void run(const char *name, void (*part)(void))
{
	part();
	MPI_Barrier(WORLD);
	if (rank == 0)
		printf("ok %s on %d ranks\n", name, ranks);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	run("point to point", point_to_point);
	run("collectives", collectives);
	run("one-sided", one_sided);
	return MPI_Finalize();
}
