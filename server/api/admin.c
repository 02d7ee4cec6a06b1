#include "api/admin.h"

#include "api/monitoring.h"
#include "base/asset.h"
#include "base/json_writer.h"
#include "base/metrics.h"

enum { HISTORY_S = 300 };

/* One second of the inspector's charts. */
struct sample {
    int64_t changes, messages, p50_us, p99_us;
};

struct admin {
    struct ev_loop *loop;
    const struct engine *engine;
    ev_timer sampler;
    struct sample history[HISTORY_S]; /* a ring */
    size_t samples_taken;
    int64_t last_changes, last_messages;
    struct latency_histogram last_latency;
};

static int64_t growth(enum metric metric, int64_t *last)
{
    int64_t before = *last;
    *last = metric_get(metric);
    return *last - before;
}

static void on_sample(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    struct admin *admin = CONTAINER_OF(timer, struct admin, sampler);
    struct latency_histogram recent = *metric_latency();
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        recent.counts[i] -= admin->last_latency.counts[i];
    admin->last_latency = *metric_latency();
    admin->history[admin->samples_taken++ % HISTORY_S] = (struct sample){
        .changes = growth(METRIC_CHANGES, &admin->last_changes),
        .messages = growth(METRIC_MESSAGES_SENT, &admin->last_messages),
        .p50_us = latency_quantile_us(&recent, 0.5),
        .p99_us = latency_quantile_us(&recent, 0.99),
    };
}

struct admin *admin_new(struct ev_loop *loop, const struct engine *engine)
{
    struct admin *admin = mem_alloc(sizeof *admin);
    admin->loop = loop;
    admin->engine = engine;
    ev_timer_init(&admin->sampler, on_sample, 1, 1);
    ev_timer_start(loop, &admin->sampler);
    return admin;
}

void admin_free(struct admin *admin)
{
    if (admin)
        ev_timer_stop(admin->loop, &admin->sampler);
    free(admin);
}

static void add_tables(const struct engine *engine, struct buf *json)
{
    const struct catalog *catalog = engine_catalog(engine);
    for (size_t i = 0; catalog && i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (!table->listed)
            continue;

        json_begin_object(json, NULL);
        json_put_text(json, "schema", table->schema);
        json_put_text(json, "name", table->name);
        json_put_bool(json, "view", table->kind == TABLE_VIEW);
        json_put_bool(json, "row_security", table->row_security);
        json_begin_array(json, "bypassed_by");
        for (size_t role = 0; table->row_security && role < catalog->role_count; role++)
            if (role_set_has(table->bypassed_by, (int)role) && !catalog->roles[role].refusal)
                json_put_text(json, NULL, catalog->roles[role].name);
        json_end_array(json);
        json_put_bool(json, "captured", capture_covers(engine_capture(engine), table->oid));
        json_end_object(json);
    }
}

static void add_history(const struct admin *admin, struct buf *json)
{
    size_t oldest = admin->samples_taken > HISTORY_S ? admin->samples_taken - HISTORY_S : 0;
    for (size_t i = oldest; i < admin->samples_taken; i++) {
        const struct sample *sample = &admin->history[i % HISTORY_S];
        json_begin_object(json, NULL);
        json_put_int(json, "changes", sample->changes);
        json_put_int(json, "messages", sample->messages);
        json_put_int(json, "p50_us", sample->p50_us);
        json_put_int(json, "p99_us", sample->p99_us);
        json_end_object(json);
    }
}

static void write_status(const struct admin *admin, struct buf *json)
{
    static const struct {
        const char *name;
        enum metric metric;
    } gauges[] = {
        {"connections", METRIC_CONNECTIONS},
        {"subscriptions", METRIC_SUBSCRIPTIONS},
        {"views", METRIC_VIEWS},
        {"queued_bytes", METRIC_QUEUED_BYTES},
        {"capture_lag_us", METRIC_CAPTURE_LAG_US},
    };
    struct engine_status status = engine_status(admin->engine);

    json_begin_object(json, NULL);
    json_put_text(json, "version", ROWCAST_VERSION);
    json_put_bool(json, "live", status.live);
    json_put_text(json, "capture", capture_mode_name(status.mode));
    for (size_t i = 0; i < COUNT_OF(gauges); i++)
        json_put_int(json, gauges[i].name, metric_get(gauges[i].metric));

    json_begin_array(json, "tables");
    add_tables(admin->engine, json);
    json_end_array(json);

    json_put_name(json, "slowest_views");
    engine_describe_slowest_views(admin->engine, json);

    json_begin_array(json, "history");
    add_history(admin, json);
    json_end_array(json);
    json_end_object(json);
}

static const struct {
    const char *path, *content_type, *asset;
} inspector_files[] = {
    {"/", "text/html; charset=utf-8", "server/api/inspector/index.html"},
    {"/inspector.css", "text/css", "server/api/inspector/inspector.css"},
    {"/dom.js", "text/javascript", "server/api/inspector/dom.js"},
    {"/query.js", "text/javascript", "server/api/inspector/query.js"},
    {"/status.js", "text/javascript", "server/api/inspector/status.js"},
};

void admin_handle(struct admin *admin, struct http_exchange *exchange, bool ready)
{
    const char *path = http_request(exchange)->path;
    for (size_t i = 0; i < COUNT_OF(inspector_files); i++) {
        if (strcmp(inspector_files[i].path, path) == 0) {
            monitoring_respond_page(exchange, inspector_files[i].content_type,
                                    asset_text(inspector_files[i].asset));
            return;
        }
    }

    struct buf text = {0};
    if (strcmp(path, "/status") == 0) {
        write_status(admin, &text);
        monitoring_respond_page(exchange, "application/json", text.data);
    } else {
        buf_printf(&text,
                   "# HELP rowcast_info The version, and the capture mode in effect.\n"
                   "# TYPE rowcast_info gauge\n"
                   "rowcast_info{version=\"%s\",capture=\"%s\"} 1\n",
                   ROWCAST_VERSION, capture_mode_name(engine_status(admin->engine).mode));
        monitoring_respond(exchange, ready, text.data);
    }
    buf_fini(&text);
}
