#include "base/metrics.h"

#include <inttypes.h>

static const struct {
    const char *name, *type, *help;
} definitions[METRIC_COUNT] = {
#define X(name, ...) [METRIC_##name] = {__VA_ARGS__},
    METRICS(X)
#undef X
};

static const int64_t bounds_us[LATENCY_BUCKETS - 1] = {
    250,   500,    1000,   2500,   5000,    10000,   25000,
    50000, 100000, 250000, 500000, 1000000, 2500000, 10000000,
};

static int64_t values[METRIC_COUNT];
static uint64_t errors[ERROR_CODE_COUNT];
static struct latency_histogram latency;

void metric_add(enum metric metric, int64_t amount)
{
    values[metric] += amount;
}

void metric_set(enum metric metric, int64_t value)
{
    values[metric] = value;
}

int64_t metric_get(enum metric metric)
{
    return values[metric];
}

void metric_count_error(enum error_code code)
{
    errors[code]++;
}

void metric_observe_latency(int64_t latency_us)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(bounds_us) && latency_us > bounds_us[bucket])
        bucket++;
    latency.counts[bucket]++;
    latency.sum_us += latency_us;
}

const struct latency_histogram *metric_latency(void)
{
    return &latency;
}

int64_t latency_quantile_us(const struct latency_histogram *histogram, double quantile)
{
    double rank = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        rank += quantile * (double)histogram->counts[i];
    if (rank <= 0)
        return 0;
    int64_t lower_us = 0;
    for (size_t i = 0; i < COUNT_OF(bounds_us); lower_us = bounds_us[i++]) {
        double count = (double)histogram->counts[i];
        if (rank <= count)
            return lower_us + (int64_t)((double)(bounds_us[i] - lower_us) * rank / count);
        rank -= count;
    }
    return lower_us;
}

static void render_heading(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP rowcast_%s %s\n# TYPE rowcast_%s %s\n", name, help, name, type);
}

static void render_errors(struct buf *out)
{
    render_heading(out, "errors_total", "counter",
                   "Errors that clients were sent or were dropped for, by code.");
    for (int code = 0; code < ERROR_CODE_COUNT; code++)
        buf_printf(out, "rowcast_errors_total{code=\"%s\"} %" PRIu64 "\n", error_kinds[code].name,
                   errors[code]);
}

static void render_latency(struct buf *out)
{
    render_heading(out, "latency_seconds", "histogram",
                   "From hearing of a change to handing its diffs to the sockets.");
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(bounds_us); i++) {
        total += latency.counts[i];
        buf_printf(out, "rowcast_latency_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
                   (double)bounds_us[i] / 1e6, total);
    }
    total += latency.counts[LATENCY_BUCKETS - 1];
    buf_printf(out, "rowcast_latency_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n", total);
    buf_printf(out, "rowcast_latency_seconds_sum %.6f\n", (double)latency.sum_us / 1e6);
    buf_printf(out, "rowcast_latency_seconds_count %" PRIu64 "\n", total);
}

void metrics_render(struct buf *out)
{
    for (int metric = 0; metric < METRIC_COUNT; metric++) {
        const char *name = definitions[metric].name;
        render_heading(out, name, definitions[metric].type, definitions[metric].help);
        buf_printf(out, "rowcast_%s %" PRId64 "\n", name, values[metric]);
    }
    render_errors(out);
    render_latency(out);
}
