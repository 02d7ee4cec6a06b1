#include "net/gateway.h"

#include "api/admin.h"
#include "api/live/live.h"
#include "api/rest/rest.h"
#include "api/supabase/supabase.h"
#include "base/text.h"
#include "net/transport.h"
#include "net/web_root.h"

static const char rest_prefix[] = "/rest/v1/";
static const double CATALOG_POLL_SECONDS = 0.25;

struct gateway {
    struct services *services;
    struct transport *transport;
    struct admin *admin;
    struct rest rest;
    char *web_root;
    ev_timer catalog_poll;
    struct catalog *catalog; /* the latest that sockets were told of */
};

static const struct socket_protocol *on_upgrade(void *context, const struct http_exchange *exchange)
{
    (void)context;
    const struct http_request *request = http_request(exchange);
    if (strcmp(request->path, "/live/v1") == 0)
        return &live_protocol;
    /* The second is where a bare RealtimeClient goes. */
    bool supabase = strcmp(request->path, "/realtime/v1/websocket") == 0 ||
                    strcmp(request->path, "/socket/websocket") == 0;
    return supabase && !request->admin ? &supabase_protocol : NULL;
}

static void respond_text(struct http_exchange *exchange, int status, const char *text)
{
    http_add_header(exchange, "Cache-Control", "no-store");
    http_respond(exchange, status, "text/plain; charset=utf-8", text, strlen(text));
}

static void refuse_path(struct gateway *gateway, struct http_exchange *exchange)
{
    struct error err;
    int status = 404;
    if (on_upgrade(gateway, exchange)) {
        status = 426;
        http_add_header(exchange, "Upgrade", "websocket");
        error_fill(&err, ERR_BAD_MESSAGE, "a proxy must pass on the Upgrade and Connection headers",
                   "this path serves websockets only");
    } else if (text_starts_with(http_request(exchange)->path, "/realtime/v1/api/")) {
        error_fill(&err, ERR_UNSUPPORTED, "write to a table, and listen for postgres_changes",
                   "broadcast is not supported");
    } else {
        error_fill(&err, ERR_UNSUPPORTED, "tables are at /rest/v1/TABLE, live queries at /live/v1",
                   "nothing is served at this path");
    }
    http_refuse(exchange, status, NULL, &err);
}

static void on_request(void *context, struct http_exchange *exchange)
{
    struct gateway *gateway = context;
    const struct http_request *request = http_request(exchange);
    bool reads = strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
    if (strcmp(request->path, "/healthz") == 0) {
        respond_text(exchange, 200, "ok\n");
    } else if (strcmp(request->path, "/readyz") == 0) {
        bool ready = hub_status(gateway->services->hub).live &&
                     journal_keeper_is_ready(gateway->services->journal_keeper);
        respond_text(exchange, ready ? 200 : 503, ready ? "ready\n" : "not ready\n");
    } else if (request->admin) {
        admin_handle(gateway->admin, exchange);
    } else if (text_starts_with(request->path, rest_prefix)) {
        rest_handle(&gateway->rest, exchange, request->path + strlen(rest_prefix));
    } else if (!reads || !gateway->web_root || !web_root_serve(gateway->web_root, exchange)) {
        refuse_path(gateway, exchange);
    }
}

static void on_catalog_poll(struct ev_loop *loop, ev_timer *poll, int events)
{
    (void)loop, (void)events;
    struct gateway *gateway = CONTAINER_OF(poll, struct gateway, catalog_poll);
    struct catalog *latest = hub_catalog(gateway->services->hub);
    if (!latest || latest == gateway->catalog)
        return;
    catalog_unref(gateway->catalog);
    gateway->catalog = catalog_ref(latest);
    transport_tell_sockets(gateway->transport);
}

struct gateway *gateway_new(struct services *services, struct error *err)
{
    const struct settings *settings = services->settings;
    struct gateway *gateway = mem_alloc(sizeof *gateway);
    gateway->services = services;
    ev_timer_init(&gateway->catalog_poll, on_catalog_poll, 0, CATALOG_POLL_SECONDS);
    struct transport_routes routes = {on_request, on_upgrade, gateway, services};
    if (settings->web_root)
        gateway->web_root = web_root_resolve(settings->web_root, err);
    if (!settings->web_root || gateway->web_root)
        gateway->transport = transport_new(services->loop, settings, services->auth, &routes, err);
    if (gateway->transport)
        return gateway;
    gateway_free(gateway);
    return NULL;
}

void gateway_start(struct gateway *gateway)
{
    const struct services *services = gateway->services;
    gateway->rest = (struct rest){.settings = services->settings,
                                  .auth = services->auth,
                                  .pool = services->pool,
                                  .hub = services->hub};
    rest_start(&gateway->rest, services->loop);
    if (services->settings->admin_listen)
        gateway->admin = admin_new(services->loop, services->hub);
    ev_timer_start(services->loop, &gateway->catalog_poll);
}

void gateway_close(struct gateway *gateway)
{
    transport_free(gateway->transport);
    gateway->transport = NULL;
    rest_stop(&gateway->rest);
    ev_timer_stop(gateway->services->loop, &gateway->catalog_poll);
}

void gateway_free(struct gateway *gateway)
{
    admin_free(gateway->admin);
    catalog_unref(gateway->catalog);
    free(gateway->web_root);
    free(gateway);
}

void gateway_tell_status(struct gateway *gateway)
{
    if (gateway->transport)
        transport_tell_sockets(gateway->transport);
}

void gateway_drain(struct gateway *gateway)
{
    transport_drain(gateway->transport);
}
