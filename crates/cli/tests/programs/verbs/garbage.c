/* A peer with a wild pointer writes all over its shared memory, in the middle of traffic. That may fail its own
 * connection, and must do nothing else. Each of the CASE_ROUNDS rounds has its number as its seed. */
#include "rig_process.h"

enum { STEPS = 12, MOST_AREAS = 12, PAGE = 4096, PAGE_WORDS = PAGE / 8, AREA_WORDS = 1 << 17 };

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					      IBV_WR_ATOMIC_FETCH_AND_ADD };

static int below(int bound)
{
	return random() % bound;
}

/* Keeps requests of all kinds and sizes going, and receives for them, whatever becomes of them. */
static void keep_busy(struct rig_side *s)
{
	static const uint32_t lengths[] = { 0, 8, 100, 5000, 40000, RIG_LARGE };
	struct ibv_sge whole = { (uintptr_t)s->memory, RIG_LARGE, s->mr->lkey }, part = whole;
	struct ibv_recv_wr receive = { .sg_list = &whole, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad, wr = { .opcode = opcodes[below(COUNT(opcodes))], .sg_list = &part, .num_sge = 1,
					.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { s->theirs.base, s->theirs.rkey } };
	struct ibv_wc wcs[16];

	part.length = lengths[below(COUNT(lengths))];
	if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		part.length = 8;
		wr.wr.atomic.rkey = s->theirs.rkey;
	}
	int errors[] = { ibv_post_recv(s->e.qp, &receive, &bad_receive), ibv_post_send(s->e.qp, &wr, &bad) };
	for (size_t i = 0; i < COUNT(errors); i++)
		CHECK(!errors[i] || errors[i] == ENOMEM, "expected a post or a full queue, got errno %d", errors[i]);
	CHECK(ibv_poll_cq(s->e.scq, COUNT(wcs), wcs) >= 0 && ibv_poll_cq(s->e.rcq, COUNT(wcs), wcs) >= 0,
	      "expected polls to work");
}

/* ---- The scribbler ---- */

static struct area {
	volatile uint64_t *words;
	size_t count;
	uint64_t before[AREA_WORDS];
} areas[MOST_AREAS];
static int area_count;

/* Adds areas of each mapping with this name that the process has made itself, rather than inherited: one of `first`
 * words at its start, and one of `later` words wherever a further page is in use. */
static void find_areas(const char *name, const char *inherited, size_t first, size_t later)
{
	FILE *maps = MAKE(fopen("/proc/self/maps", "r"));
	char line[512];
	int before = area_count;
	for (uintptr_t start, end; fgets(line, sizeof line, maps);) {
		if (!strstr(line, name) || strstr(inherited, line) || sscanf(line, "%lx-%lx", &start, &end) != 2)
			continue;
		size_t pages = (end - start) / PAGE;
		unsigned char *is_used = MAKE(malloc(pages));
		MUST(mincore((void *)start, end - start, is_used));
		for (size_t page = 0; page < pages && area_count < MOST_AREAS; page++) {
			size_t wanted = page ? later : first, left = (pages - page) * PAGE_WORDS;
			if (page && !(is_used[page] & 1))
				continue;
			areas[area_count].words = (void *)(start + page * PAGE);
			areas[area_count++].count = left < wanted ? left : wanted;
			page += wanted / PAGE_WORDS - 1;
		}
	}
	CHECK(area_count > before, "expected a mapping named %s", name);
	/* Second mappings of the same pages, since the library removes a channel that has failed. */
	for (struct area *area = areas + before; area < areas + area_count; area++) {
		area->words = mremap((void *)area->words, 0, area->count * 8, MREMAP_MAYMOVE);
		CHECK(area->words != MAP_FAILED, "mremap: errno %d", errno);
	}
}

/* Single bits and small steps get further than noise, which fails the first check. */
static void spoil(volatile uint64_t *word)
{
	switch (below(4)) {
	case 0: *word = (uint64_t)random() << 33 ^ random(); break;
	case 1: *word ^= 1ull << below(64); break;
	case 2: *word += (uint64_t)(below(9) - 4) << 32 * below(2); break;
	default: *word = -below(2);
	}
}

/* Most words are payload or are never read again. Those that count are in pages of which little has just changed. */
static void scribble(struct area *area, int rarity)
{
	for (size_t page = 0; page < area->count; page += PAGE_WORDS) {
		volatile uint64_t *words = area->words + page;
		size_t changed = 0;
		if (!memcmp((void *)words, area->before + page, PAGE))
			continue;
		for (size_t i = 0; i < PAGE_WORDS; i++)
			changed += words[i] != area->before[page + i];
		for (size_t i = 0; i < PAGE_WORDS && changed < PAGE_WORDS / 4; i++)
			if (words[i] != area->before[page + i] && !below(rarity))
				spoil(&words[i]);
		memcpy(area->before + page, (void *)words, PAGE);
	}
	spoil(&area->words[below(below(2) ? 64 : area->count)]);
}

/* The victim is stopped meanwhile, or it would have read the records before they are spoilt. */
static void be_scribbler(struct rig_side *s)
{
	char *inherited = NULL;
	CHECK(getdelim(&inherited, &(size_t){ 0 }, 0, MAKE(fopen("/proc/self/maps", "r"))) > 0, "expected mappings");
	rig_open();
	find_areas("ghostnic-member", inherited, AREA_WORDS, PAGE_WORDS);
	rig_join(s, MAKE(calloc(1, RIG_LARGE)));
	find_areas("ghostnic-channel", inherited, PAGE_WORDS, AREA_WORDS);
	for (int step = 0, rarity = 4 << below(6); step < STEPS; step++) {
		MUST(kill(getppid(), SIGSTOP));
		usleep(100);
		for (int i = 0; i < 4; i++)
			keep_busy(s);
		for (int i = 0; i < area_count; i++)
			scribble(&areas[i], rarity);
		MUST(kill(getppid(), SIGCONT));
		usleep(500);
	}
	_exit(0);
}

/* ---- The victim, and a bystander that it talks to ---- */

static void echo(struct rig_end *e)
{
	rig_deadline += rig_seconds; /* the victim knows better what has gone wrong */
	for (;;) {
		uint32_t length = rig_done("the bystander's receive", e->rcq, 0).byte_len;
		rig_recv(e, 0, 0, RIG_BUF);
		rig_send(e, 0, length, 0);
		rig_done("the bystander's send", e->scq, 0);
	}
}

static void check_echo(struct rig_end *e)
{
	uint32_t length = below(2) ? RIG_BUF : below(200), seed = random();
	rig_fill(e->buf, length, seed);
	rig_recv(e, 0, 0, RIG_BUF);
	rig_send(e, 0, length, 0);
	rig_done("a send to the bystander", e->scq, 0);
	CHECK_EQ("the echo's length", rig_done("the echo", e->rcq, 0).byte_len, length);
	rig_check_fill("the echo", e->buf, length, seed);
}

static void garbage_fails_only_its_own_connection(void)
{
	struct rig_side *bystander = rig_two_processes();
	if (!bystander->child)
		rig_recv(&bystander->e, 0, 0, RIG_BUF);
	rig_meet(bystander);
	if (!bystander->child)
		echo(&bystander->e);

	int rounds = atoi(getenv("CASE_ROUNDS") ?: "30"), spoilt = 0, status;
	struct rig_side **sides = MAKE(calloc(rounds, sizeof *sides));
	uint8_t *fenced = MAKE(malloc(RIG_LARGE + 2 * PAGE));
	memset(fenced, RIG_BLANK, RIG_LARGE + 2 * PAGE);
	for (int round = 0; round < rounds; round++) {
		struct rig_side *s = sides[round] = rig_split();
		srandom(2 * round + !s->child);
		if (!s->child)
			be_scribbler(s);
		rig_join(s, fenced + PAGE);
		while (!waitpid(s->child, &status, WNOHANG)) {
			keep_busy(s);
			check_echo(&bystander->e);
		}
		CHECK(!status, "round %d: expected the scribbler to last too, got status %#x", round, status);
		spoilt += rig_state(&s->e) == IBV_QPS_ERR;
		rig_check_blank("the memory before the region", fenced, PAGE);
		rig_check_blank("the memory behind the region", fenced + PAGE + RIG_LARGE, PAGE);
		rig_check_blank("another region", s->e.buf, RIG_BUF);
		close(s->socket);
	}
	CHECK(spoilt, "expected the garbage to fail some connection");
	for (int round = 0; round < rounds; round++) {
		while (rig_state(&sides[round]->e) != IBV_QPS_ERR) {
			CHECK(rig_now() < rig_deadline - 1, "round %d: expected the connection to fail with its peer", round);
			keep_busy(sides[round]);
			check_echo(&bystander->e);
		}
		MUST(ibv_destroy_qp(sides[round]->e.qp));
		MUST(ibv_dereg_mr(sides[round]->mr));
	}
	check_echo(&bystander->e);
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = { CASE(garbage_fails_only_its_own_connection) };
	return rig_main(argc, argv, cases, COUNT(cases));
}
