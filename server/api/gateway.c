#include "api/gateway.h"

#include "api/admin.h"
#include "api/cors.h"
#include "api/live/live.h"
#include "api/monitoring.h"
#include "api/rest/rest.h"
#include "api/supabase/broadcast_api.h"
#include "api/supabase/supabase.h"
#include "api/web_root.h"
#include "base/log.h"
#include "base/text.h"

static const char rest_prefix[] = "/rest/v1/";
static const double CATALOG_POLL_SECONDS = 0.25;

struct gateway {
    struct services *services;
    struct http_server *http;
    struct socket_server *sockets;
    struct admin *admin;
    struct rest rest;
    struct broadcast_api *broadcast_api;
    char *web_root;
    ev_timer catalog_poll;
    struct catalog *catalog; /* the latest that sockets were told of */
};

/* NULL if no websocket is served there. */
static const struct socket_protocol *protocol_for(const struct http_request *request)
{
    if (strcmp(request->path, "/live/v1") == 0)
        return &live_protocol;
    /* The second is where a bare RealtimeClient goes. */
    bool supabase = strcmp(request->path, "/realtime/v1/websocket") == 0 ||
                    strcmp(request->path, "/socket/websocket") == 0;
    return supabase && !request->admin ? &supabase_protocol : NULL;
}

static bool is_ready(const struct services *services)
{
    return engine_status(services->engine).live &&
           journal_maintenance_is_ready(services->journal_maintenance) &&
           channels_are_ready(services->channels);
}

static void refuse_path(struct http_exchange *exchange)
{
    struct error err;
    error_fill(&err, ERR_UNSUPPORTED, "tables are at /rest/v1/TABLE, live queries at /live/v1",
               "nothing is served at this path");
    http_refuse(exchange, 404, NULL, &err);
}

static bool serve_file(const struct gateway *gateway, struct http_exchange *exchange)
{
    const struct http_request *request = http_request(exchange);
    bool reads = strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
    return reads && !request->wants_websocket && gateway->web_root &&
           web_root_serve(gateway->web_root, exchange);
}

static void on_request(void *context, struct http_exchange *exchange)
{
    struct gateway *gateway = context;
    const struct http_request *request = http_request(exchange);
    const struct socket_protocol *protocol = protocol_for(request);

    if (strcmp(request->method, "OPTIONS") == 0)
        cors_answer_preflight(exchange);
    else if (protocol)
        socket_accept(gateway->sockets, exchange, protocol, gateway->services);
    else if (request->admin)
        admin_handle(gateway->admin, exchange, is_ready(gateway->services));
    else if (monitoring_is_probe(request))
        monitoring_respond(exchange, is_ready(gateway->services), "");
    else if (text_starts_with(request->path, rest_prefix))
        rest_handle(&gateway->rest, exchange, request->path + strlen(rest_prefix));
    else if (!broadcast_api_handle(gateway->broadcast_api, exchange) &&
             !serve_file(gateway, exchange))
        refuse_path(exchange);
}

static bool start_listening(struct gateway *gateway, struct error *err)
{
    const struct settings *settings = gateway->services->settings;
    struct http_site clients = {.address = settings->listen,
                                .setting = "ROWCAST_LISTEN",
                                .admit = cors_admit,
                                .handle = on_request,
                                .context = gateway};
    const char *address = http_server_listen(gateway->http, &clients, err);
    if (!address)
        return false;

    if (settings->admin_listen) {
        struct http_site operators = monitoring_site(settings, on_request, gateway);
        const char *admin_address = http_server_listen(gateway->http, &operators, err);
        if (!admin_address)
            return false;
        log_info("metrics and the inspector are on http://%s", admin_address);
    }
    log_info("listening on %s://%s", settings->tls_cert ? "https" : "http", address);
    return true;
}

static void close_servers(struct gateway *gateway)
{
    struct socket_server *sockets = gateway->sockets;
    gateway->sockets = NULL;
    http_server_free(gateway->http);
    gateway->http = NULL;
    socket_server_free(sockets);
}

static void on_catalog_poll(struct ev_loop *loop, ev_timer *poll, int events)
{
    (void)loop, (void)events;
    struct gateway *gateway = CONTAINER_OF(poll, struct gateway, catalog_poll);
    struct catalog *latest = engine_catalog(gateway->services->engine);
    if (!latest || latest == gateway->catalog)
        return;
    catalog_unref(gateway->catalog);
    gateway->catalog = catalog_ref(latest);
    socket_server_notify(gateway->sockets);
}

struct gateway *gateway_new(struct services *services, struct error *err)
{
    const struct settings *settings = services->settings;
    struct gateway *gateway = mem_alloc(sizeof *gateway);
    gateway->services = services;
    ev_timer_init(&gateway->catalog_poll, on_catalog_poll, 0, CATALOG_POLL_SECONDS);

    if (settings->web_root)
        gateway->web_root = web_root_resolve(settings->web_root, err);
    if (!settings->web_root || gateway->web_root)
        gateway->http = http_server_new(services->loop, settings, err);
    if (gateway->http)
        gateway->sockets = socket_server_new(gateway->http, err);
    if (gateway->sockets && start_listening(gateway, err))
        return gateway;

    close_servers(gateway);
    gateway_free(gateway);
    return NULL;
}

void gateway_start(struct gateway *gateway)
{
    const struct services *services = gateway->services;
    gateway->rest = (struct rest){.settings = services->settings,
                                  .auth = services->auth,
                                  .pool = services->pool,
                                  .engine = services->engine};
    rest_start(&gateway->rest, services->loop);
    gateway->broadcast_api = broadcast_api_new(services);
    if (services->settings->admin_listen)
        gateway->admin = admin_new(services->loop, services->engine);
    ev_timer_start(services->loop, &gateway->catalog_poll);
}

void gateway_close(struct gateway *gateway)
{
    close_servers(gateway);
    rest_stop(&gateway->rest);
    broadcast_api_free(gateway->broadcast_api);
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
    if (gateway->sockets)
        socket_server_notify(gateway->sockets);
}

void gateway_drain(struct gateway *gateway)
{
    http_server_drain(gateway->http);
}
