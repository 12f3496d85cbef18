/* The statistics of the ping-pongs. */
#include <stdio.h>
#include <stdlib.h>

/* Round trips to a sample, so that reading the clock adds little. */
enum { BATCH = 10 };

static int ascending(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;
	return (first > second) - (first < second);
}

/* It leaves the samples sorted. */
static double median_of(double *samples, int count)
{
	qsort(samples, count, sizeof *samples, ascending);
	return samples[count / 2];
}

static inline void print_median(double *samples, int count)
{
	printf("{\"median\": %f}\n", median_of(samples, count));
}
