#include "api/monitoring.h"

#include "api/cors.h"
#include "base/metrics.h"

bool monitoring_is_probe(const struct http_request *request)
{
    return strcmp(request->path, "/healthz") == 0 || strcmp(request->path, "/readyz") == 0;
}

/* A load balancer probes under any name, and a probe gives nothing away. */
static bool admit(const struct settings *settings, struct http_exchange *exchange,
                  struct error *err)
{
    return cors_check_own_origin(exchange, err) && (monitoring_is_probe(http_request(exchange)) ||
                                                    cors_check_admin_host(settings, exchange, err));
}

struct http_site monitoring_site(const struct settings *settings,
                                 void (*handle)(void *context, struct http_exchange *exchange),
                                 void *context)
{
    return (struct http_site){.address = settings->admin_listen,
                              .setting = "ROWCAST_ADMIN_LISTEN",
                              .admin = true,
                              .admit = admit,
                              .handle = handle,
                              .context = context};
}

static void respond_text(struct http_exchange *exchange, int status, const char *text)
{
    http_add_header(exchange, "Cache-Control", "no-store");
    http_respond(exchange, status, "text/plain; charset=utf-8", text, strlen(text));
}

void monitoring_respond_page(struct http_exchange *exchange, const char *content_type,
                             const char *text)
{
    const char *method = http_request(exchange)->method;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        struct error err;
        error_fill(&err, ERR_UNSUPPORTED, "use GET", "the admin address is read-only");
        http_add_header(exchange, "Allow", "GET, HEAD");
        http_refuse(exchange, 405, NULL, &err);
        return;
    }
    http_add_header(exchange, "Cache-Control", "no-store");
    http_add_header(
        exchange, "Content-Security-Policy",
        "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'");
    http_respond(exchange, 200, content_type, text, strlen(text));
}

void monitoring_respond(struct http_exchange *exchange, bool ready, const char *own_metrics)
{
    const char *path = http_request(exchange)->path;
    if (strcmp(path, "/healthz") == 0) {
        respond_text(exchange, 200, "ok\n");
    } else if (strcmp(path, "/readyz") == 0) {
        respond_text(exchange, ready ? 200 : 503, ready ? "ready\n" : "not ready\n");
    } else if (strcmp(path, "/metrics") == 0) {
        struct buf text = {0};
        buf_add_str(&text, own_metrics);
        metrics_render(&text);
        monitoring_respond_page(exchange, "text/plain; version=0.0.4; charset=utf-8", text.data);
        buf_fini(&text);
    } else {
        struct error err;
        error_fill(&err, ERR_UNSUPPORTED, "try /metrics, /healthz or /readyz",
                   "the admin address serves nothing at this path");
        http_refuse(exchange, 404, NULL, &err);
    }
}
