/*
 * Converse on ghostnic: message-driven programs, with one single-threaded process for each processor.
 * Build with `pkg-config --cflags --libs converse`, and start with a PMI-1 launcher such as MPICH's mpiexec.
 * A call that fails ends the job with a message.
 */
#ifndef CONVERSE_H
#define CONVERSE_H

#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starting and stopping */

typedef void (*CmiStartFn)(int argc, char **argv);

/* Joins the job. Unless `returns`, it then calls `start`, the scheduler unless `userSchedules`, and ConverseExit. */
void ConverseInit(int argc, char **argv, CmiStartFn start, int userSchedules, int returns);
/* Waits until every processor has called it, and exits with status 0. */
__attribute__((noreturn)) void ConverseExit(void);
__attribute__((noreturn)) void CmiAbortText(const char *text);

__attribute__((noreturn, format(printf, 1, 2))) static inline void CmiAbort(const char *format, ...)
{
	char text[4096];
	va_list values;
	va_start(values, format);
	vsnprintf(text, sizeof text, format, values);
	va_end(values);
	CmiAbortText(text);
}

#define CmiAssert(condition) \
	((condition) ? (void)0 : CmiAbort("%s:%d: the assertion %s failed", __FILE__, __LINE__, #condition))

/* Identity. Each processor is a node of its own. */

int CmiMyPe(void);
int CmiNumPes(void);
int CmiNumCores(void);
int CmiNumPhysicalNodes(void);
#define CmiMyNode() CmiMyPe()
#define CmiNumNodes() CmiNumPes()
#define CmiMyRank() 0
#define CmiMyNodeSize() 1
#define CmiNodeFirst(node) (node)

/* Messages. Each starts with a header, which counts in every size. */

#define CmiMsgHeaderSizeBytes 16

/* Aligned to 16 bytes, with one reference. A handler's message is such a block too. */
void *CmiAlloc(int size);
/* Drops a reference, and frees the block with the last. */
void CmiFree(void *block);
void CmiReference(void *block);
int CmiGetReference(void *block);
int CmiSize(void *block);

static inline void CmiInitMsgHeader(void *message, int size)
{
	if (size >= CmiMsgHeaderSizeBytes)
		memset(message, 0, CmiMsgHeaderSizeBytes);
}

static inline void CmiSetHandler(void *message, int handler)
{
	memcpy(message, &handler, sizeof handler);
}

static inline int CmiGetHandler(const void *message)
{
	int handler;
	memcpy(&handler, message, sizeof handler);
	return handler;
}

/* Handlers and the scheduler */

/* It owns the message, and frees, keeps or sends it. */
typedef void (*CmiHandler)(void *message);

/* All processors register theirs in the same order. */
int CmiRegisterHandler(CmiHandler handler);
void CmiHandleMessage(void *message);
/* The next message from the network, which the caller then owns, or NULL. */
void *CmiGetNonLocal(void);
/* Handles `most` messages and returns how many fewer it were; with -1 until it is stopped; with 0 those that wait. */
int CsdScheduler(int most);
#define CsdSchedulePoll() ((void)CsdScheduler(0))
void CsdExitScheduler(void);
/* Takes over a block, to be handled when nothing that was sent is waiting. */
void CsdEnqueue(void *message);

enum { CcdPROCESSOR_END_IDLE = 1, CcdPROCESSOR_BEGIN_IDLE = 2, CcdPROCESSOR_STILL_IDLE = 3 };
typedef void (*CcdCondFn)(void *argument);
int CcdCallOnConditionKeep(int condition, CcdCondFn function, void *argument);

/* Sends. Broadcast skips the caller, and BroadcastAll includes it. Messages can overtake each other. */

/* The message is any memory, and is the caller's again on return. */
void CmiSyncSendFn(int pe, int size, char *message);
void CmiSyncBroadcastFn(int size, char *message);
void CmiSyncBroadcastAllFn(int size, char *message);
#define CmiSyncSend(pe, size, message) CmiSyncSendFn(pe, size, (char *)(message))
#define CmiSyncBroadcast(size, message) CmiSyncBroadcastFn(size, (char *)(message))
#define CmiSyncBroadcastAll(size, message) CmiSyncBroadcastAllFn(size, (char *)(message))

/* The message is any memory, and must stay as it is until CmiAsyncMsgSent. A NULL handle is already sent. */
typedef void *CmiCommHandle;
CmiCommHandle CmiAsyncSendFn(int pe, int size, char *message);
CmiCommHandle CmiAsyncBroadcastFn(int size, char *message);
CmiCommHandle CmiAsyncBroadcastAllFn(int size, char *message);
#define CmiAsyncSend(pe, size, message) CmiAsyncSendFn(pe, size, (char *)(message))
#define CmiAsyncBroadcast(size, message) CmiAsyncBroadcastFn(size, (char *)(message))
#define CmiAsyncBroadcastAll(size, message) CmiAsyncBroadcastAllFn(size, (char *)(message))
int CmiAsyncMsgSent(CmiCommHandle handle);
int CmiAllAsyncMsgsSent(void);
void CmiReleaseCommHandle(CmiCommHandle handle);

/* The message is a block, whose reference the layer takes over. */
void CmiFreeSendFn(int pe, int size, char *message);
void CmiFreeBroadcastFn(int size, char *message);
void CmiFreeBroadcastAllFn(int size, char *message);
#define CmiSyncSendAndFree(pe, size, message) CmiFreeSendFn(pe, size, (char *)(message))
#define CmiSyncBroadcastAndFree(size, message) CmiFreeBroadcastFn(size, (char *)(message))
#define CmiSyncBroadcastAllAndFree(size, message) CmiFreeBroadcastAllFn(size, (char *)(message))

/* Persistent handles. The receiver sets memory aside for good, and every send to it that fits uses that. */

typedef void *PersistentHandle;
typedef struct {
	int pe, maxBytes;
} PersistentReq;

PersistentHandle CmiCreatePersistent(int pe, int maxBytes);

static inline PersistentReq CmiCreateReceiverPersistent(int maxBytes)
{
	PersistentReq request = {CmiMyPe(), maxBytes};
	return request;
}

static inline PersistentHandle CmiRegisterReceivePersistent(PersistentReq request)
{
	return CmiCreatePersistent(request.pe, request.maxBytes);
}

#define CmiUsePersistentHandle(handles, count) ((void)(handles), (void)(count))
#define CmiDestroyPersistent(handle) ((void)(handle))
#define CmiDestroyAllPersistent() ((void)0)

/* Collectives */

/* It merges reductions while it waits, but runs no handler. Earlier messages may arrive after it. */
int CmiBarrier(void);

/* It owns `local` and borrows `remote`. It returns `local` or a new block, and leaves the size of that in `size`. */
typedef void *(*CmiReduceMergeFn)(int *size, void *local, void **remote, int count);
/* Takes over a block. All processors call it in the same order, and the result goes to its handler on processor 0. */
void CmiReduce(void *message, int size, CmiReduceMergeFn merge);

/* Latencies and clusters */

void CmiProbeLatencies(void);
/* One way, in microseconds; LONG_MAX unless this processor has probed. */
unsigned long CmiGetLatency(int from, int to);
/* -1 unless the job has mapped its clusters. */
int CmiGetCluster(int pe);

/* This processor's counters. The first six are the program's messages that it sent, by protocol. */

typedef enum {
	CMI_COUNTER_EAGER_SHORT,
	CMI_COUNTER_EAGER_LONG,
	CMI_COUNTER_INLINE_STREAM,
	CMI_COUNTER_REGISTERED_STREAM,
	CMI_COUNTER_GET,
	CMI_COUNTER_PUT,
	CMI_COUNTER_CROSSINGS,
	CMI_COUNTER_REGISTRATIONS,
	CMI_COUNTER_REGISTERED_BYTES,
	CMI_COUNTER_LIVE_HANDLES,
	CMI_COUNTER_CONNECTIONS
} CmiCounter;

uint64_t CmiGetCounter(CmiCounter counter);

/* Variables of a processor (Cpv) and of a node (Csv) */

#define CpvDeclare(type, name) type Cpv_##name##_
#define CpvStaticDeclare(type, name) static type Cpv_##name##_
#define CpvExtern(type, name) extern type Cpv_##name##_
#define CpvInitialize(type, name) ((void)0)
#define CpvInitialized(name) 1
#define CpvAccess(name) Cpv_##name##_

#define CsvDeclare(type, name) type Csv_##name##_
#define CsvStaticDeclare(type, name) static type Csv_##name##_
#define CsvExtern(type, name) extern type Csv_##name##_
#define CsvInitialize(type, name) ((void)0)
#define CsvInitialized(name) 1
#define CsvAccess(name) Csv_##name##_

/* A node has one thread, so these have nothing to do. The launcher binds processes to cores. */

typedef int CmiNodeLock;
#define CmiCreateLock() 0
#define CmiLock(lock) ((void)(lock))
#define CmiUnlock(lock) ((void)(lock))
#define CmiDestroyLock(lock) ((void)(lock))
#define CmiNodeBarrier() ((void)0)
#define CmiNodeAllBarrier() ((void)0)
#define CthYield() ((void)0)
#define CmiInitCPUAffinity(argv) ((void)(argv))
#define CmiInitCPUTopology(argv) ((void)(argv))

/* Seconds since the start, random numbers from 0 up to 1, and output that leaves at once */

double CmiWallTimer(void);
double CmiCpuTimer(void);
void CrnSrand(unsigned seed);
double CrnDrand(void);
#define CmiPrintf(...) ((void)printf(__VA_ARGS__), (void)fflush(stdout))
#define CmiError(...) ((void)fprintf(stderr, __VA_ARGS__), (void)fflush(stderr))

/* Options. `argv` ends with NULL. Each tells whether it found `name`, and then removes it and its value. */

int CmiGetArgc(char **argv);
int CmiGetArgFlag(char **argv, const char *name);
int CmiGetArgInt(char **argv, const char *name, int *value);
int CmiGetArgDouble(char **argv, const char *name, double *value);
int CmiGetArgString(char **argv, const char *name, char **value);
#define CmiGetArgFlagDesc(argv, name, help) CmiGetArgFlag(argv, name)
#define CmiGetArgIntDesc(argv, name, value, help) CmiGetArgInt(argv, name, value)
#define CmiGetArgDoubleDesc(argv, name, value, help) CmiGetArgDouble(argv, name, value)
#define CmiGetArgStringDesc(argv, name, value, help) CmiGetArgString(argv, name, value)

#ifdef __cplusplus
}
#endif

#endif
