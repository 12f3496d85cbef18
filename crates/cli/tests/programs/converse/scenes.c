/* scenes NAME: plays one scene, in which every processor asserts what it should see. */
#include <converse.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, HEADER = CmiMsgHeaderSizeBytes };

static int me, count, received, counter, keeper, checker;
static char **arguments;
static void *kept[256];

static int *contents(void *message)
{
	return (int *)((char *)message + HEADER);
}

static void *make(int handler, int size, int value)
{
	void *message = CmiAlloc(size);
	CmiSetHandler(message, handler);
	*contents(message) = value;
	return message;
}

static void count_message(void *message)
{
	received++;
	CmiFree(message);
}

static void keep_message(void *message)
{
	kept[received++] = message;
}

static void await(int messages)
{
	while (received < messages)
		CsdScheduler(1);
}

enum { MOST_SENDERS = 8, MOST_NUMBERS = 2000 };

/* The first three words of a checked message are its number, its sender and its size. */
static int checked_word(const int *words, int index)
{
	return (int)(((unsigned)words[0] * MOST_SENDERS + words[1]) * 0x9e3779b9u + index * 0x85ebca6bu);
}

static void *make_checked(int size, int number)
{
	void *message = make(checker, size, number);
	int *words = contents(message);
	words[1] = me, words[2] = size;
	for (int index = 3; index < (size - HEADER) / 4; index++)
		words[index] = checked_word(words, index);
	return message;
}

static void check_message(void *message)
{
	static char seen[MOST_NUMBERS][MOST_SENDERS];
	int *words = contents(message), size = CmiSize(message);
	CmiAssert((unsigned)words[0] < MOST_NUMBERS && words[1] >= 0 && words[1] < count && words[2] == size);
	CmiAssert(!seen[words[0]][words[1]]++);
	for (int index = 3; index < (size - HEADER) / 4; index++)
		CmiAssert(words[index] == checked_word(words, index));
	count_message(message);
}

/* Files let a processor wait for another without calling Converse. */
static void raise_flag(const char *name)
{
	CmiAssert(fclose(fopen(name, "w")) == 0);
}

static void await_flag(const char *name)
{
	for (double start = CmiWallTimer(); unlink(name); usleep(1000))
		CmiAssert(CmiWallTimer() < start + 30);
}

/* Everyone sends to everyone before anyone handles anything, so the calls that open connections cross too. */
static void flood(void)
{
	static const int sizes[] = {28, 600, 3 * KIB, 20 * KIB, 32, 40};
	enum { EACH = 1200 };
	for (int i = 0; i < EACH; i++)
		for (int step = 1; step < count; step++) {
			int size = i % 400 ? sizes[i % 6] : 2 * MIB, to = (me + step) % count;
			void *message = make_checked(size, i);
			if (i % 5) {
				CmiSyncSendAndFree(to, size, message);
			} else {
				CmiSyncSend(to, size, message);
				CmiFree(memset(message, 0xff, size));
			}
		}
	await(EACH * (count - 1));
}

/* Every tree is full at once, and each processor is in the middle of one. */
static void broadcast_flood(void)
{
	enum { EACH = 600 };
	for (int i = 0; i < EACH; i++) {
		int size = i % 20 ? 32 + i * 4 : 20 * KIB;
		CmiSyncBroadcastAllAndFree(size, make_checked(size, i));
	}
	await(EACH * count);
}

/* Processor 0 only ever sends. */
static void producer(void)
{
	enum { BURST = 100, TRICKLE = 150 };
	if (me == 1) {
		await(BURST);
		raise_flag("burst");
		await_flag("queued");
		await(2 * BURST);
		raise_flag("caught-up");
		return;
	}
	double start = CmiWallTimer();
	for (int i = 0; i < BURST; i++) {
		int size = i % 9 ? 32 : 20 * KIB;
		CmiSyncSendAndFree(1, size, make_checked(size, i));
	}
	/* The sends have left, unless this machine was so busy that one ran out of patience. */
	if (CmiWallTimer() - start >= 0.1)
		while (!CmiAllAsyncMsgsSent())
			;
	await_flag("burst");

	/* A busy receiver does not hold the sender up, and later sends move what was queued for it. */
	for (int i = BURST; i < 2 * BURST; i++)
		CmiSyncSendAndFree(1, 32, make_checked(32, i));
	raise_flag("queued");
	for (int i = 0; unlink("caught-up"); i++, usleep(1000 * i)) {
		CmiAssert(i < TRICKLE);
		CmiSyncSendAndFree(1, 32, make(counter, 32, 0));
	}
}

/* A first message waits for a receiver that is away for longer than any link waits for an answer. */
static void absence(void)
{
	if (me == 1)
		sleep(62);
	else
		CmiSyncSendAndFree(1, 32, make_checked(32, 0));
	await(me == 1 ? count - 1 : 1);
	if (me == 1)
		CmiSyncBroadcastAndFree(32, make_checked(32, 0));
}

static void meet(const char *flag)
{
	if (me == 1)
		raise_flag(flag);
	if (me == 2)
		await_flag(flag);
}

/* Processor 2 leaves a barrier with much still queued for it, and takes no more until the sender has left too. */
static void backlog(void)
{
	enum { MESSAGES = 20000, SIZE = 2 * KIB };
	void *message = make(counter, SIZE, 0);
	for (int i = 0; me == 1 && i < MESSAGES; i++)
		CmiReleaseCommHandle(CmiAsyncSend(2, SIZE, message));
	meet("queued");
	CmiBarrier();
	meet("left");
	await(me == 2 ? MESSAGES : 0);
}

static void dawdle(void *message)
{
	usleep(20);
	count_message(message);
}

/* 600 MB go to a slow handler, and neither side holds more than a small part. */
static void bounded(void)
{
	enum { MESSAGES = 6000, SIZE = 100 * KIB };
	int handler = CmiRegisterHandler(dawdle);
	for (int i = 0; me == 0 && i < MESSAGES; i++)
		CmiSyncSendAndFree(1, SIZE, make(handler, SIZE, i));
	await(me == 1 ? MESSAGES : 0);
	CmiAssert(CmiGetCounter(CMI_COUNTER_REGISTERED_BYTES) < 64 * MIB);
}

/* The last processor is slow, and the one that passes 200 MB of broadcasts on to it holds only a part. */
static void relay(void)
{
	enum { MESSAGES = 2000, SIZE = 100 * KIB };
	for (int i = 0; me == 0 && i < MESSAGES; i++)
		CmiSyncBroadcastAndFree(SIZE, make(counter, SIZE, i));
	if (me == count - 1)
		sleep(1);
	await(me == 0 ? 0 : MESSAGES);
	CmiAssert(CmiGetCounter(CMI_COUNTER_REGISTERED_BYTES) < 64 * MIB);
}

/* Busy senders earn eager memory. Messages that are kept in it stay whole, and later ones take other ways. */
static void promotion(void)
{
	enum { EACH = 60, SHORT = KIB, LONG = 100 * KIB };
	for (int i = 0; i < 2 * EACH; i++) {
		if (me == 0)
			CmiSyncSendAndFree(1, i % 2 ? SHORT : LONG, make(keeper, i % 2 ? SHORT : LONG, i));
		await(me == 1 ? i + 1 : 0);
		CmiBarrier();
	}
	for (int i = 0; i < received; i++) {
		CmiAssert(*contents(kept[i]) == i);
		CmiFree(kept[i]);
	}
	CmiAssert(me == 1 || (CmiGetCounter(CMI_COUNTER_EAGER_SHORT) == 16 && CmiGetCounter(CMI_COUNTER_EAGER_LONG) == 3));
	CsdSchedulePoll();
	CmiBarrier();

	/* The ring's sentinels come round after 256 laps. */
	received = 0;
	for (int i = 0; i < 5000; i++) {
		await(me == 1 ? i + 1 : i);
		CmiSyncSendAndFree(1 - me, HEADER + 4 + i % 900, make(counter, KIB, i));
	}
	await(5000);
	CmiAssert(CmiGetCounter(CMI_COUNTER_EAGER_SHORT) > 4900);
}

static void memory(void)
{
	void *block = CmiAlloc(3 * MIB), *blocks[8];
	CmiReference(block);
	CmiAssert(CmiGetReference(block) == 2 && CmiSize(block) == 3 * MIB);
	CmiFree(block);
	CmiAssert(CmiGetReference(block) == 1);
	CmiFree(block);

	uint64_t registrations = CmiGetCounter(CMI_COUNTER_REGISTRATIONS);
	for (int i = 0; i < 100; i++)
		CmiFree(CmiAlloc(3 * MIB + i));
	CmiAssert(CmiGetCounter(CMI_COUNTER_REGISTRATIONS) == registrations);
	for (int i = 0; i < 8; i++)
		blocks[i] = CmiAlloc(100 * MIB);
	for (int i = 0; i < 8; i++)
		CmiFree(blocks[i]);
	CmiAssert(CmiGetCounter(CMI_COUNTER_REGISTERED_BYTES) < 270 * MIB);
}

static void *add(int *size, void *local, void **remote, int others)
{
	int sum = *contents(local), handler = CmiGetHandler(local);
	while (others--)
		sum += *contents(remote[others]);
	CmiFree(local);
	return make(handler, *size, sum);
}

static void reductions(void)
{
	enum { ROUNDS = 20 };
	int seen = 0;
	for (int round = 0; round < ROUNDS; round++)
		CmiReduce(make(keeper, 64 * KIB, me + round * 1000), round % 2 ? 64 * KIB : HEADER + 4, add);
	await(me == 0 ? ROUNDS : 0);
	for (int i = 0; i < received; i++) {
		int rest = *contents(kept[i]) - count * (count - 1) / 2;
		CmiAssert(rest % (1000 * count) == 0);
		seen |= 1 << rest / (1000 * count);
	}
	if (me == 0) {
		CmiAssert(seen == (1 << ROUNDS) - 1);
		CmiSyncBroadcastAndFree(HEADER + 4, make(counter, HEADER + 4, 0));
	}
	await(1);
}

/* Only processor 0 schedules. The others go from a reduction straight into a barrier, and then to the exit. */
static void unscheduled(void)
{
	for (int round = 0; round < 2; round++) {
		/* So that the last contribution comes after its parent has gone on. */
		if (me == count - 1)
			usleep(50000);
		CmiReduce(make(keeper, 32, me + round), 32, add);
		await(me == 0 ? round + 1 : 0);
		CmiAssert(me != 0 || *contents(kept[round]) == count * (count - 1) / 2 + count * round);
		if (round == 0)
			CmiBarrier();
	}
}

static void note(void *letter)
{
	char *text = kept[255];
	text[strlen(text)] = *(char *)letter;
	if (*(char *)letter == 's')
		CsdExitScheduler();
}

static void scheduler(void)
{
	char conditions[8] = "", *text;
	double real;
	int whole;

	CsdEnqueue(make(keeper, 32, 2));
	CmiSyncSendAndFree(me, 32, make(keeper, 32, 1));
	CsdEnqueue(make(keeper, 32, 3));
	CmiAssert(CmiGetNonLocal() == NULL && CsdScheduler(2) == 0 && received == 2);
	CsdSchedulePoll();
	CmiAssert(received == 3 && *contents(kept[0]) == 1 && *contents(kept[1]) == 2 && *contents(kept[2]) == 3);

	kept[255] = conditions;
	CcdCallOnConditionKeep(CcdPROCESSOR_END_IDLE, note, "e");
	CcdCallOnConditionKeep(CcdPROCESSOR_BEGIN_IDLE, note, "b");
	CcdCallOnConditionKeep(CcdPROCESSOR_STILL_IDLE, note, "s");
	CmiAssert(CsdScheduler(5) == 5 && !strcmp(conditions, "bse"));

	CmiAssert(CmiGetArgc(arguments) == 9 && !CmiGetArgFlag(arguments, "-absent") && CmiGetArgFlag(arguments, "-flag"));
	CmiAssert(CmiGetArgInt(arguments, "-whole", &whole) && whole == -7);
	CmiAssert(CmiGetArgDouble(arguments, "-real", &real) && real == 2.5);
	CmiAssert(CmiGetArgString(arguments, "-text", &text) && !strcmp(text, "two words"));
	CmiAssert(CmiGetArgc(arguments) == 3 && !strcmp(arguments[2], "rest"));
	CmiAssert(CmiGetCluster(0) == -1 && CmiGetLatency(0, 0) == LONG_MAX && CmiNumPhysicalNodes() == 1);
}

CpvStaticDeclare(int, own);
CsvStaticDeclare(CmiNodeLock, lock);

/* The small calls that Charm++'s benchmarks make on their way. */
static void trimmings(void)
{
	char *options[] = {"name", "-flag", "-whole", "3", "-real", "0.5", "-text", "word", NULL}, *text;
	double real, start = CmiCpuTimer();
	int whole;

	CmiInitCPUAffinity(options), CmiInitCPUTopology(options);
	CmiAssert(CmiGetArgFlagDesc(options, "-flag", "") && CmiGetArgIntDesc(options, "-whole", &whole, ""));
	CmiAssert(CmiGetArgDoubleDesc(options, "-real", &real, "") && CmiGetArgStringDesc(options, "-text", &text, ""));
	CmiAssert(whole == 3 && real == 0.5 && !strcmp(text, "word") && CmiGetArgc(options) == 1);
	CmiAssert(CmiMyNode() == me && CmiNumNodes() == count && CmiNodeFirst(me) + CmiMyRank() == me);
	CmiAssert(CmiMyNodeSize() == 1 && CmiNumCores() >= 1 && CmiNumCores() <= sysconf(_SC_NPROCESSORS_CONF));
	while (CmiCpuTimer() == start)
		CthYield();
	CmiAssert(CmiCpuTimer() > start);

	CpvInitialize(int, own), CsvInitialize(CmiNodeLock, lock);
	CsvAccess(lock) = CmiCreateLock();
	CmiLock(CsvAccess(lock)), CpvAccess(own) = me, CmiUnlock(CsvAccess(lock)), CmiDestroyLock(CsvAccess(lock));
	CmiNodeBarrier(), CmiNodeAllBarrier();

	/* Each asks the next processor to send to it through memory that is set aside. */
	PersistentReq request = CmiCreateReceiverPersistent(64 * KIB);
	void *message = memset(CmiAlloc(HEADER + sizeof request), 1, HEADER);
	CmiInitMsgHeader(message, HEADER);
	CmiAssert(CmiGetHandler(message) == 0);
	CmiSetHandler(message, keeper);
	memcpy(contents(message), &request, sizeof request);
	CmiSyncSendAndFree((me + 1) % count, HEADER + sizeof request, message);
	await(1);
	CmiBarrier();
	memcpy(&request, contents(kept[0]), sizeof request);
	PersistentHandle handle = CmiRegisterReceivePersistent(request);
	CmiUsePersistentHandle(&handle, 1);
	/* There and back, so that the memory is known. */
	for (int back = 0; back < 2; back++) {
		CmiSyncSendAndFree(back ? (me + 1) % count : request.pe, 32, make(counter, 32, 0));
		await(2 + back);
		CmiBarrier();
	}
	CmiSyncSendAndFree(request.pe, 64 * KIB, make_checked(64 * KIB, 0));
	await(4);
	CmiAssert(CmiGetCounter(CMI_COUNTER_EAGER_LONG) == 1);
	CmiDestroyPersistent(handle), CmiDestroyAllPersistent();
	CmiError("processor %d is done\n", CpvAccess(own));
}

static void first_use(void)
{
	CmiAssert(CmiGetCounter(CMI_COUNTER_CONNECTIONS) == 0);
	void *message = make(counter, 32, me);
	if (me < 2) {
		CmiSyncSendAndFree(1 - me, 32, message);
		while (!(message = CmiGetNonLocal()))
			;
		CmiAssert(*contents(message) == 1 - me);
		while (!CmiAllAsyncMsgsSent())
			;
	}
	CmiHandleMessage(message);
	CmiAssert(received == 1 && CmiGetCounter(CMI_COUNTER_CONNECTIONS) == (me < 2));
}

/* Each processor broadcasts once, and then prints its cluster and how many copies it sent to another. */
static void clusters(void)
{
	CmiSyncBroadcastAllAndFree(64 * KIB, make(counter, 64 * KIB, me));
	await(count);
	CmiBarrier();
	CmiPrintf("%d in %d crossed %d\n", me, CmiGetCluster(me), (int)CmiGetCounter(CMI_COUNTER_CROSSINGS));
	if (me == 1 && CmiGetArgFlag(arguments, "-probe")) {
		CmiProbeLatencies();
		CmiAssert(CmiGetLatency(1, 1) == 0 && CmiGetLatency(0, 1) < 5000);
		CmiAssert(CmiGetLatency(0, count - 1) >= 5000 && CmiGetLatency(count - 1, 0) < LONG_MAX);
	}
}

static void death(void)
{
	CmiBarrier();
	CmiPrintf("%d\n", (int)getpid());
	CmiBarrier();
	if (me == 1)
		raise(SIGKILL);
	CsdScheduler(-1);
}

static void mistake(void)
{
	const char *which = arguments[2];
	_Alignas(16) char stack[128] = {0};
	void *message = make(counter, 64, 0);

	if (me == 0) {
		if (!strcmp(which, "processor"))
			CmiSyncSend(count, 64, message);
		if (!strcmp(which, "negative"))
			CmiAsyncSend(-3, 64, message);
		if (!strcmp(which, "handler"))
			CmiSyncSendAndFree(1, 64, make(77, 64, 0));
		if (!strcmp(which, "short"))
			CmiSyncBroadcast(5, message);
		if (!strcmp(which, "long"))
			CmiSyncSendAndFree(1, 65, message);
		if (!strcmp(which, "long-sync"))
			CmiSyncSend(1, 66, message);
		if (!strcmp(which, "long-async"))
			CmiAsyncBroadcast(MIB, message);
		if (!strcmp(which, "long-foreign")) {
			char *pages = mmap(NULL, 2 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			munmap(pages + MIB, MIB);
			CmiSyncSend(1, MIB, pages + 1);
		}
		if (!strcmp(which, "freed"))
			CmiFree(message), CmiSyncSend(1, 64, message);
		if (!strcmp(which, "allocation"))
			CmiAlloc(-9);
		if (!strcmp(which, "stack"))
			CmiSyncSendAndFree(1, 64, stack + 64);
		if (!strcmp(which, "twice"))
			CmiFree(message), CmiFree(message);
		if (!strcmp(which, "handle"))
			CmiReleaseCommHandle(stack);
		if (!strcmp(which, "abort"))
			CmiAbort("the answer is %d\n", 42);
	}
	CsdScheduler(-1);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {
		{"flood", flood}, {"broadcast-flood", broadcast_flood}, {"producer", producer}, {"absence", absence},
		{"backlog", backlog}, {"bounded", bounded}, {"relay", relay}, {"promotion", promotion}, {"memory", memory},
		{"reductions", reductions}, {"unscheduled", unscheduled}, {"scheduler", scheduler}, {"first-use", first_use},
		{"clusters", clusters}, {"death", death}, {"mistake", mistake}, {"trimmings", trimmings},
	};

	ConverseInit(argc, argv, NULL, 1, 1);
	me = CmiMyPe(), count = CmiNumPes(), arguments = argv;
	counter = CmiRegisterHandler(count_message), keeper = CmiRegisterHandler(keep_message);
	checker = CmiRegisterHandler(check_message);
	for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
		if (argv[1] && !strcmp(argv[1], scenes[i].name)) {
			scenes[i].play();
			ConverseExit();
		}
	CmiAbort("there is no such scene");
}
