#include "tally.h"

#include <math.h>

enum { BUCKETS_PER_E = 100 };

void tally_add(struct tally *tally, int64_t latency_us)
{
    size_t bucket = latency_us > 1 ? (size_t)(logf((float)latency_us) * BUCKETS_PER_E) : 0;
    tally->buckets[bucket < TALLY_BUCKETS ? bucket : TALLY_BUCKETS - 1]++;
    tally->count++;
}

static json_t *percentile_ms(const struct tally *tally, double share)
{
    double rank = ceil(share * (double)(tally->count + tally->missing));
    uint64_t below = 0;
    for (size_t bucket = 0; tally->count && bucket < TALLY_BUCKETS; bucket++) {
        below += tally->buckets[bucket];
        if ((double)below >= rank)
            return json_real(exp((double)(bucket + 1) / BUCKETS_PER_E) / 1000);
    }
    return json_null();
}

json_t *tally_describe(const struct tally *tally)
{
    return json_pack("{sI sI so so so}", "count", (json_int_t)tally->count, "missing",
                     (json_int_t)tally->missing, "p50Ms", percentile_ms(tally, 0.5), "p99Ms",
                     percentile_ms(tally, 0.99), "maxMs", percentile_ms(tally, 1));
}
