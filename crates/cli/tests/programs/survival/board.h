/* What the soak's supervisor and its workers share. Times are in microseconds. */
#ifndef BOARD_H
#define BOARD_H

#include "../verbs/rig_cm.h"

#include <stdbool.h>

enum {
	WORKERS = 8,
	MOST_LIVES = 1 << 14,
	MOST_CONNECTIONS = 1 << 18,
	MS = 1000,
	ACK_TIMEOUT = 15,
	RETRIES = 3,
	/* How long a queue pair waits for a silent peer. The standard lets a card take four times as long. */
	TIMEOUT = (4096LL << ACK_TIMEOUT) * (RETRIES + 1) / 1000,
	LATEST_ERROR = 4 * TIMEOUT,
	HANG = 30000 * MS,
};

enum phase { OPENING, CONNECTING, REGISTERING, DEREGISTERING, COPYING, PHASES };

/* A seat has one worker after another, each of which is a life. Life 0 is nobody. */
struct seat {
	atomic_int life, listening_life;
	/* A clock that stands still while the worker is stopped: its offset, or minus its reading. */
	_Atomic int64_t clock;
	_Atomic int64_t heartbeat;
	/* On the common clock: its last tick, and the last that came long after the one before. */
	_Atomic int64_t last_tick, last_late_tick;
	atomic_int busy[PHASES];
	/* The signal that the worker is to give itself in a phase. */
	atomic_int trap[PHASES];
	/* The last era in which a round was finished with each other seat, and that in which nothing was left over. */
	atomic_int round_era[WORKERS], tidy_era;
};

struct life {
	atomic_bool is_doomed;
	/* Each seat's clock when the supervisor saw the death. */
	_Atomic int64_t death[WORKERS];
};

static struct board {
	struct seat seats[WORKERS];
	struct life lives[MOST_LIVES];
	/* Whether one end has begun to end a connection between two living workers. */
	atomic_bool is_ending[MOST_CONNECTIONS];
	atomic_int connections, era;
	/* While calm, nobody breaks a connection. While hushed, nobody begins a round either. */
	atomic_bool is_calm, is_hushed;
	_Atomic int64_t rounds, bytes, withdrawals, errors, total_delay, worst_delay, timeouts;
} *board;

static inline int64_t now(void)
{
	return rig_now() * 1e6;
}

static inline int64_t awake(int seat)
{
	for (;;) {
		int64_t clock = board->seats[seat].clock, time = now();
		if (clock == board->seats[seat].clock)
			return clock < 0 ? -clock : time - clock;
	}
}

/* SplitMix64. */
static inline uint64_t mix(uint64_t x)
{
	x *= 0x9e3779b97f4a7c15;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static uint64_t dice;

static inline uint32_t below(uint32_t limit)
{
	return mix(++dice) % limit;
}

#endif
