#include "cli/feed/monitor.h"

#include "api/monitoring.h"
#include "base/clock.h"
#include "base/worker.h"
#include "feed/registry.h"

#include <inttypes.h>

enum { MEASURE_EVERY_S = 2, STALLED_AFTER_US = 10 * 1000 * 1000 };

struct monitor {
    const struct settings *settings;
    const struct feed_request *request;
    struct ev_loop *loop;
    struct feed_status status;

    struct worker feeder;
    struct job feed;
    struct error *err;
    bool succeeded;

    /* The measuring job owns these while it runs. */
    struct worker measurer;
    struct job measure;
    PGconn *db;
    struct lag measured;
    bool has_measured;

    /* The loop's copy of them. */
    struct lag lag;
    bool has_lag;
};

static void run_feed(struct job *job)
{
    struct monitor *monitor = CONTAINER_OF(job, struct monitor, feed);
    monitor->succeeded =
        feed_run(monitor->settings, *monitor->request, &monitor->status, monitor->err);
}

static void on_feed_ended(struct job *job, bool stopping)
{
    (void)stopping;
    ev_break(CONTAINER_OF(job, struct monitor, feed)->loop, EVBREAK_ALL);
}

static void measure(struct job *job)
{
    struct monitor *monitor = CONTAINER_OF(job, struct monitor, measure);
    struct error err;
    if (PQstatus(monitor->db) != CONNECTION_OK) {
        PQfinish(monitor->db);
        monitor->db =
            db_connect(monitor->settings->database_url, "rowcast metrics", DB_LINK_PLAIN, &err);
    }
    monitor->has_measured = monitor->db && registry_measure_lag(monitor->db, monitor->request->name,
                                                                &monitor->measured, &err);
    if (!monitor->has_measured)
        log_failure(LEVEL_DEBUG, "measuring the feed's lag", &err);
}

static void on_measured(struct job *job, bool stopping)
{
    (void)stopping;
    struct monitor *monitor = CONTAINER_OF(job, struct monitor, measure);
    monitor->lag = monitor->measured;
    monitor->has_lag = monitor->has_measured;
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    struct monitor *monitor = timer->data;
    if (!worker_is_busy(&monitor->measurer))
        worker_submit(&monitor->measurer, &monitor->measure);
}

static void add_metric(struct buf *text, const char *name, const char *type, int64_t value,
                       const char *help)
{
    buf_printf(text, "# HELP rowcast_feed_%s %s\n# TYPE rowcast_feed_%s %s\n", name, help, name,
               type);
    buf_printf(text, "rowcast_feed_%s %" PRId64 "\n", name, value);
}

static void on_request(void *context, struct http_exchange *exchange)
{
    const struct monitor *monitor = context;
    const struct feed_status *status = &monitor->status;
    enum feed_state state = status->state;
    int64_t since_us = status->waiting_since_us;
    int64_t waited_us = since_us ? clock_us() - since_us : 0;
    bool ready = state != FEED_CONNECTING && !status->retrying && waited_us < STALLED_AFTER_US;

    struct buf text = {0};
    add_metric(&text, "ready", "gauge", ready, "1 while /readyz answers 200.");
    add_metric(&text, "standby", "gauge", state == FEED_STANDBY,
               "1 while another process runs the feed.");
    add_metric(&text, "snapshot", "gauge", state == FEED_SNAPSHOT, "1 while a snapshot is taken.");
    add_metric(&text, "sent_bytes_total", "counter", (int64_t)status->sent_bytes,
               "Bytes of events that were handed to the destination.");
    add_metric(&text, "retries_total", "counter", (int64_t)status->retries,
               "Failed attempts to reach the source or the destination.");
    add_metric(&text, "blocked_seconds", "gauge", waited_us / 1000000,
               "How long the feed has now been waiting for the destination.");

    /* No figure is better than an old one. */
    if (monitor->has_lag) {
        add_metric(&text, "lag_bytes", "gauge", monitor->lag.lag_bytes,
                   "WAL or journal after the stored position.");
        add_metric(&text, "retained_bytes", "gauge", monitor->lag.retained_bytes,
                   "WAL or journal that PostgreSQL keeps for the feed.");
    }
    monitoring_respond(exchange, ready, text.data);
    buf_fini(&text);
}

static bool listen_on(struct monitor *monitor, struct http_server *server,
                      const struct settings *settings, struct error *err)
{
    struct http_site site = monitoring_site(settings, on_request, monitor);
    site.setting = "--admin-listen";
    const char *address = http_server_listen(server, &site, err);
    if (address)
        log_info("feed %s serves /metrics on %s", monitor->request->name, address);
    return address != NULL;
}

bool monitor_run_feed(const struct settings *settings, const char *address,
                      const struct feed_request *request, struct error *err)
{
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);
    struct monitor monitor = {
        .settings = settings,
        .request = request,
        .loop = loop,
        .err = err,
        .feed = {.run = run_feed, .on_done = on_feed_ended},
        .measure = {.run = measure, .on_done = on_measured},
    };

    /* The certificate is for `serve`'s clients, and a feed may not be allowed to read it. */
    struct settings own = *settings;
    own.tls_cert = own.tls_key = NULL;
    own.admin_listen = address;
    struct http_server *server = http_server_new(loop, &own, err);
    if (!server || !listen_on(&monitor, server, &own, err)) {
        http_server_free(server);
        ev_loop_destroy(loop);
        return false;
    }

    ev_timer tick = {.data = &monitor};
    ev_timer_init(&tick, on_tick, 0, MEASURE_EVERY_S);
    ev_timer_start(loop, &tick);
    worker_init(&monitor.measurer, loop);
    worker_init(&monitor.feeder, loop);
    worker_submit(&monitor.feeder, &monitor.feed);

    ev_run(loop, 0);

    ev_timer_stop(loop, &tick);
    http_server_free(server);
    worker_fini(&monitor.feeder);
    worker_fini(&monitor.measurer);
    PQfinish(monitor.db);
    ev_loop_destroy(loop);
    return monitor.succeeded;
}
