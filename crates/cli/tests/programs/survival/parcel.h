/* The soak's data: patterns that a seed determines, in regions that live for one round. */
#ifndef PARCEL_H
#define PARCEL_H

#include "board.h"

static inline uint64_t word_at(uint64_t seed, size_t offset)
{
	return (seed + offset) * 0x9e3779b97f4a7c15;
}

static inline void fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t done = 0; done < length; done += 8) {
		uint64_t word = word_at(seed, done);
		length - done < 8 ? memcpy(bytes + done, &word, length - done) : memcpy(bytes + done, &word, 8);
	}
}

static inline void verify(const char *what, const uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t done = 0; done < length; done += 8) {
		uint64_t word = word_at(seed, done);
		CHECK(!(length - done < 8 ? memcmp(bytes + done, &word, length - done) : memcmp(bytes + done, &word, 8)),
		      "%s: wrong data at byte %zu of %zu", what, done, length);
	}
	board->bytes += length;
}

/* Every order of magnitude is as likely as any other. */
static inline uint32_t some_length(int most_bits)
{
	uint32_t half = 1 << below(most_bits);
	return half + below(half + 1);
}

/* A region: a counter and then data, somewhere in a mapping of its own. */
struct parcel {
	uint8_t *mapping;
	size_t mapped;
	uint64_t *counter, seed;
	uint32_t length;
	struct ibv_mr *mr;
};

static inline uint8_t *data_of(const struct parcel *p)
{
	return (uint8_t *)(p->counter + 1);
}

static inline struct parcel make_parcel(uint32_t length)
{
	size_t offset = below(2) * below(512) * 8;
	struct parcel p = { .mapped = offset + 8 + length, .length = length, .seed = mix(++dice) };

	p.mapping = mmap(NULL, p.mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(p.mapping != MAP_FAILED, "mmap: errno %d", errno);
	p.counter = (uint64_t *)(p.mapping + offset);
	*p.counter = p.seed;
	fill(data_of(&p), length, p.seed);
	return p;
}

/* For a parcel that was deregistered and then blanked. */
static inline void discard_parcel(struct parcel *p)
{
	if (!p->mapping)
		return;
	CHECK(p->mapping[0] == RIG_BLANK && !memcmp(p->mapping, p->mapping + 1, p->mapped - 1),
	      "a peer wrote to %zu bytes after their deregistration", p->mapped);
	MUST(munmap(p->mapping, p->mapped));
	*p = (struct parcel){ 0 };
}

#endif
