/* Latencies, in buckets one per cent wide. A zeroed tally is empty. */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum { TALLY_BUCKETS = 2000 };

struct tally {
    uint64_t buckets[TALLY_BUCKETS];
    uint64_t count;
    uint64_t missing; /* never arrived: slower than all the rest */
};

void tally_add(struct tally *tally, int64_t latency_us);

/* {"count","missing","p50Ms","p99Ms","maxMs"}; a percentile among the missing is null. */
json_t *tally_describe(const struct tally *tally);
