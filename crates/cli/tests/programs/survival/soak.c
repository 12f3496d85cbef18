/* Eight workers exchange checked traffic while they are killed, stopped, continued and started again.
 *
 * SOAK_KILLS says for how long. SOAK_SEED decides who gets which signal in which phase, and the traffic; the
 * scheduler decides the rest. The worker in seat 0 is never killed, so whatever a death leaks adds up there. */
#include "worker.h"

#include <dirent.h>

enum { KILLS_BETWEEN_CALMS = 50, LONGEST_GAP = 100 * MS, TRAP_PATIENCE = 300 * MS };

static const char *const phase_names[PHASES] = { "opening", "connecting", "registering", "deregistering", "copying" };

static struct process {
	pid_t pid;
	/* When it is to be started or continued, and when its trap is given up. */
	int64_t due, trap_expiry, pause;
	/* What its successor gets while it starts. */
	int next_signal;
	enum phase next_phase;
} processes[WORKERS];

static int lives, kills, stops, killed_in[PHASES], stopped_in[PHASES];
static uint64_t seed;
static bool restarts = true;

static bool is_stopped(int seat)
{
	return board->seats[seat].clock < 0;
}

static void strike(int seat, int signal)
{
	if (signal == SIGKILL)
		board->lives[board->seats[seat].life].is_doomed = true;
	MUST(kill(processes[seat].pid, signal));
}

static void set_trap(int seat, enum phase phase, int signal)
{
	board->seats[seat].trap[phase] = signal;
	processes[seat].trap_expiry = now() + TRAP_PATIENCE;
}

static void run_clock(int seat)
{
	if (is_stopped(seat))
		board->seats[seat].clock = now() + board->seats[seat].clock;
}

static void start(int seat)
{
	struct process *p = &processes[seat];
	struct seat *s = &board->seats[seat];

	CHECK(++lives < MOST_LIVES, "the board has no room for more lives");
	for (int phase = 0; phase < PHASES; phase++)
		s->busy[phase] = s->trap[phase] = 0;
	if (!board->is_calm)
		set_trap(seat, p->next_phase, p->next_signal);
	p->next_signal = 0;
	s->life = lives;
	s->heartbeat = awake(seat);
	p->pid = rig_fork();
	CHECK(p->pid >= 0, "fork: errno %d", errno);
	if (!p->pid) {
		dice = mix(seed + lives);
		work(seat, lives);
	}
}

static void note_change(int seat, int status)
{
	struct seat *s = &board->seats[seat];
	struct life *life = &board->lives[s->life];
	struct process *p = &processes[seat];

	for (int phase = 0; phase < PHASES; phase++)
		(WIFSTOPPED(status) ? stopped_in : killed_in)[phase] += s->busy[phase] > 0;
	if (WIFSTOPPED(status)) {
		s->clock = -awake(seat);
		p->due = now() + p->pause;
		stops++;
		return;
	}
	CHECK(life->is_doomed && status == SIGKILL, "seat %d ended with status %#x", seat, status);
	run_clock(seat);
	for (int other = 0; other < WORKERS; other++)
		life->death[other] = awake(other);
	p->pid = 0;
	p->due = now() + p->pause % LONGEST_GAP;
	kills++;
}

/* Sleeps a little, and does what has become due. */
static void attend(void)
{
	usleep(4 * MS);
	for (int status, seat = 0; seat < WORKERS; seat++) {
		struct process *p = &processes[seat];
		struct seat *s = &board->seats[seat];

		if (p->pid && waitpid(p->pid, &status, WNOHANG | WUNTRACED) > 0)
			note_change(seat, status);
		if (!p->pid) {
			if (restarts && now() >= p->due)
				start(seat);
			continue;
		}
		if (is_stopped(seat) && now() >= p->due) {
			run_clock(seat);
			strike(seat, SIGCONT);
		}
		for (int signal, phase = 0; phase < PHASES && now() >= p->trap_expiry; phase++)
			if ((signal = atomic_exchange(&s->trap[phase], 0)))
				strike(seat, signal);
		CHECK(awake(seat) - s->heartbeat < HANG, "seat %d hangs in a call", seat);
	}
}

static void make_trouble(void)
{
	int seat = below(WORKERS), signal = seat && below(3) ? SIGKILL : SIGSTOP;
	enum phase phase = below(PHASES + 1);
	struct process *p = &processes[seat];

	/* One pause in eight may outlast the queue pairs' timeout. */
	p->pause = below(8) ? below(LONGEST_GAP) : below(2 * TIMEOUT);
	if (seat && phase <= CONNECTING) {
		/* Those come soon after a start. */
		p->next_phase = phase;
		p->next_signal = signal;
		if (p->pid)
			strike(seat, SIGKILL);
	} else if (p->pid && phase < PHASES) {
		set_trap(seat, phase, signal);
	} else if (p->pid) {
		strike(seat, signal);
	}
	for (int64_t until = now() + below(LONGEST_GAP); now() < until;)
		attend();
}

/* Waits until the workers that are to be there have nothing left over. Unless hushed, all pairs must finish a round. */
static void settle(void)
{
	int64_t deadline = now() + 2 * HANG;
	int era = ++board->era, known_lives = lives;

	for (int seat = 0; seat < (restarts ? WORKERS : 1);) {
		struct seat *s = &board->seats[seat];
		bool is_settled = s->tidy_era == era && !board->lives[s->life].is_doomed && !is_stopped(seat);

		for (int other = 0; other < WORKERS; other++) {
			is_settled &= other == seat || board->is_hushed || s->round_era[other] == era;
			is_settled &= now() >= processes[other].trap_expiry;
		}
		CHECK(now() < deadline, "seat %d does not come to rest", seat);
		if (is_settled)
			seat++;
		else
			attend();
		if (lives != known_lives)
			era = ++board->era, known_lives = lives, seat = 0;
	}
}

/* ---- What is left ---- */

enum { DESCRIPTORS, THREADS, MAPPINGS, FILES, KINDS };
static const char *const kind_names[KINDS] = { "descriptors", "threads", "mappings", "fabric files" };

static int count_entries(const char *path)
{
	DIR *directory = MAKE(opendir(path));
	int count = -2;
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static int count_lines(const char *path)
{
	FILE *file = MAKE(fopen(path, "r"));
	int count = 0;
	for (int c; (c = getc(file)) != EOF;)
		count += c == '\n';
	fclose(file);
	return count;
}

/* Of all workers together. */
static int count(int kind)
{
	static const char *const files[] = { "fd", "task", "maps" };
	char path[64];
	int total = 0;

	if (kind == FILES)
		return count_entries(getenv("GHOSTNIC_FABRIC"));
	for (int seat = 0; seat < WORKERS; seat++) {
		snprintf(path, sizeof path, "/proc/%d/%s", processes[seat].pid, files[kind]);
		if (processes[seat].pid)
			total += kind == MAPPINGS ? count_lines(path) : count_entries(path);
	}
	return total;
}

/* The first call for a kind takes its count, and the second waits for that to return. */
static void census(const char *whose, int counts[KINDS], int kind)
{
	int64_t deadline = now() + HANG;
	int found;

	while ((found = count(kind)) > counts[kind] && counts[kind]) {
		CHECK(now() < deadline, "%s: %d %s at the start, and %d at the end", whose, counts[kind], kind_names[kind], found);
		attend();
	}
	if (counts[kind])
		printf("%s of %s: %d at the start, %d at the end\n", kind_names[kind], whose, counts[kind], found);
	counts[kind] = found;
}

/* Peers keep some of each other's regions mapped, so mappings are counted only when seat 0 is alone. */
static void take_stock(void)
{
	static int together[KINDS], alone[KINDS];

	board->is_calm = true;
	settle();
	board->is_hushed = true;
	settle();
	for (int kind = 0; kind < KINDS; kind++)
		if (kind != MAPPINGS)
			census("all eight", together, kind);
	restarts = false;
	for (int seat = 1; seat < WORKERS; seat++)
		strike(seat, SIGKILL);
	for (int seat = 1; seat < WORKERS; seat++)
		while (processes[seat].pid)
			attend();
	settle();
	for (int kind = 0; kind < FILES; kind++)
		census("the survivor", alone, kind);
	restarts = true;
	board->is_hushed = board->is_calm = false;
}

static bool has_hit_every_phase(void)
{
	for (int phase = 0; phase < PHASES; phase++)
		if (!killed_in[phase])
			return false;
	return true;
}

static void soak(void)
{
	int wanted = atoi(getenv("SOAK_KILLS") ?: "1000");

	dice = seed = strtoull(getenv("SOAK_SEED") ?: "1", NULL, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("seed %lu\n", seed);
	board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(board != MAP_FAILED, "mmap: errno %d", errno);

	take_stock();
	kills = 0;
	for (int next_calm = KILLS_BETWEEN_CALMS; kills < wanted || !has_hit_every_phase();) {
		make_trouble();
		/* Otherwise the next kill would hide a connection that hangs. */
		if (kills >= next_calm) {
			board->is_calm = true;
			settle();
			board->is_calm = false;
			next_calm += KILLS_BETWEEN_CALMS;
		}
	}
	printf("%d kills, %d stops\n", kills, stops);
	for (int phase = 0; phase < PHASES; phase++)
		printf("while %s: %d kills, %d stops\n", phase_names[phase], killed_in[phase], stopped_in[phase]);
	take_stock();
	printf("%d connections, %ld rounds, %ld MiB checked, %ld regions withdrawn in mid-round\n", board->connections,
	       board->rounds, board->bytes >> 20, board->withdrawals);
	printf("%ld errors for a death, after %.1f ms on average and %.1f ms at most; the timeout is %d ms\n", board->errors,
	       (double)board->total_delay / board->errors / MS, (double)board->worst_delay / MS, TIMEOUT / MS);
	printf("%ld silent peers given up\n", board->timeouts);
	CHECK(stops && board->errors && board->bytes, "expected stops, errors and checked bytes");
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = { CASE(soak) };
	return rig_main(argc, argv, cases, COUNT(cases));
}
