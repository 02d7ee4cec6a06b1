/* Parsing, --help, config/rowcast.conf and docs/settings.md all come from this table. */
#include "base/settings_table.h"

#define FIELD(kind, member) SETTING_##kind, offsetof(struct settings, member)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

const struct setting setting_table[] = {
    {"DATABASE_URL", FIELD(DATABASE_URL, database_url), .section = "Database",
     .example = "postgres://rowcast@localhost/app",
     .help = "Required. For reads, writes and provisioning; may be a transaction pooler."},
    {"DATABASE_DIRECT_URL", FIELD(DATABASE_URL, database_direct_url),
     .example = "postgres://rowcast@localhost:5432/app",
     .help = "For the LISTEN or replication connection, which must not be pooled. Falls back to "
             "`DATABASE_URL`."},
    {"REALTIME_CDC", FIELD(CHOICE, cdc), CHOICES("auto", "trigger", "wal", "off"),
     .fallback = "auto", .help = "How changes are captured: `auto`, `trigger`, `wal` or `off`."},
    {"ROWCAST_TABLES", FIELD(TABLES, tables), .example = "todos, app.messages, public.*",
     .help = "Required. The tables that clients may query. A wildcard matches only tables with "
             "row-level security enabled."},
    {"ROWCAST_POOL_SIZE", FIELD(COUNT, pool_size), .fallback = "10",
     .help = "Most database connections for reads and writes."},

    {"ROWCAST_LISTEN", FIELD(ADDRESS, listen), .section = "Network", .fallback = "127.0.0.1:4000",
     .help = "Address for clients."},
    {"ROWCAST_ADMIN_LISTEN", FIELD(ADDRESS, admin_listen), .example = "127.0.0.1:4001",
     .off_word = "off",
     .help = "Address for `/metrics` and the inspector. It has no login: keep it private."},
    {"ROWCAST_ADMIN_HOSTS", FIELD(LIST, admin_hosts),
     .example = "rowcast.example.com, *.ops.example.com",
     .help = "Names that the admin address answers to, besides IP addresses and private names."},
    {"ROWCAST_TLS_CERT", FIELD(TEXT, tls_cert), .example = "/etc/rowcast/fullchain.pem",
     .help = "PEM certificate chain. With it the address for clients speaks TLS."},
    {"ROWCAST_TLS_KEY", FIELD(TEXT, tls_key), .example = "/etc/rowcast/privkey.pem",
     .help = "PEM private key of that certificate."},
    {"ROWCAST_ALLOWED_ORIGINS", FIELD(LIST, allowed_origins),
     .example = "https://app.example.com, http://localhost:5173",
     .help = "Origins whose pages may connect. Unset allows all."},
    {"ROWCAST_TRUSTED_PROXIES", FIELD(LIST, trusted_proxies), .example = "10.0.0.0/8, ::1",
     .help = "Addresses and CIDR ranges of the proxies whose X-Forwarded-For is believed."},
    {"ROWCAST_WEB_ROOT", FIELD(TEXT, web_root), .example = "/srv/app",
     .help = "A folder of static files to serve on the address for clients."},
    {"ROWCAST_PING_INTERVAL", FIELD(DURATION, ping_interval_ms), .fallback = "25s",
     .help = "How long a socket may be silent before it is pinged. It has twice that to answer."},
    {"ROWCAST_DRAIN_TIMEOUT", FIELD(DURATION, drain_timeout_ms), .fallback = "5s",
     .help = "How long a stopping server waits for requests to end and sockets to close."},

    {"ROWCAST_JWT_SECRET", FIELD(SECRET, jwt_secret), .section = "Identity",
     .example = "${JWT_SECRET}", .help = "HMAC secret that signs tokens, of 32 bytes or more."},
    {"ROWCAST_JWKS", FIELD(LIST, jwks), .example = "https://id.example.com/.well-known/jwks.json",
     .help = "Files or URLs of the public keys that sign tokens. Needs an audience or an issuer."},
    {"ROWCAST_JWKS_REFRESH", FIELD(DURATION, jwks_refresh_ms), .fallback = "5m", .least = 100,
     .help = "How often those keys are read again, and so how long a withdrawn key still works."},
    {"ROWCAST_JWT_AUDIENCE", FIELD(LIST, jwt_audiences), .example = "my-app",
     .help = "The audiences, of which a token must name one."},
    {"ROWCAST_JWT_ISSUER", FIELD(LIST, jwt_issuers), .example = "https://id.example.com/",
     .help = "What a token's `iss` may be: one for each key set, in the same order."},
    {"ROWCAST_ROLES", FIELD(LIST, roles), .fallback = "authenticated",
     .help =
         "Database roles that a token may name. One that names several gets the first of these."},
    {"ROWCAST_ROLE_CLAIM", FIELD(CLAIM_PATH, role_claim), .fallback = "role",
     .help = "The claim that names the role, or a path to it such as `app_metadata.role`. Setting "
             "it leaves no default role."},
    {"ROWCAST_DEFAULT_ROLE", FIELD(TEXT, default_role), .example = "authenticated",
     .off_word = "none",
     .help = "Role for a token that has a `sub` and names no role, or `none`. Unset, it is "
             "`authenticated` if `ROWCAST_ROLES` holds that, or else the list's only role."},
    {"ROWCAST_ANON_ROLE", FIELD(TEXT, anon_role), .example = "anon", .off_word = "none",
     .help = "Role for clients without a token; a token may name it too. Unset refuses them."},

    {"ROWCAST_MAX_ROWS", FIELD(COUNT, max_rows), .section = "Limits", .fallback = "10000",
     .help = "Most rows in one result."},
    {"ROWCAST_MAX_RESULT_BYTES", FIELD(BYTES, max_result_bytes), .fallback = "32MB",
     .help = "Largest result."},
    {"ROWCAST_MAX_TOTAL_RESULT_BYTES", FIELD(BYTES, max_total_result_bytes), .fallback = "2GB",
     .help = "Most memory that the results of all subscriptions may hold together."},
    {"ROWCAST_MAX_MESSAGE_BYTES", FIELD(BYTES, max_message_bytes), .fallback = "1MB",
     .help = "Largest websocket message from a client."},
    {"ROWCAST_MAX_BODY_BYTES", FIELD(BYTES, max_body_bytes), .fallback = "32MB",
     .help = "Largest body of a REST request."},
    {"ROWCAST_MAX_NESTING", FIELD(COUNT, max_nesting), .fallback = "32",
     .help = "Deepest nesting of conditions or embedded tables in a query."},
    {"ROWCAST_MAX_SUBSCRIPTIONS", FIELD(COUNT, max_subscriptions), .fallback = "1000",
     .help = "Most subscriptions on one socket."},
    {"ROWCAST_MAX_CONNECTIONS", FIELD(COUNT, max_connections), .fallback = "50000",
     .help = "Most client connections."},
    {"ROWCAST_MAX_MESSAGE_RATE", FIELD(COUNT, max_message_rate), .fallback = "5000",
     .help = "Most messages a second from one socket."},
    {"ROWCAST_MAX_SOCKET_QUEUE_BYTES", FIELD(BYTES, max_socket_queue_bytes), .fallback = "128MB",
     .help = "Most bytes that may wait for one client to read them."},
    {"ROWCAST_MAX_TOTAL_QUEUE_BYTES", FIELD(BYTES, max_total_queue_bytes), .fallback = "512MB",
     .help = "Most bytes that may wait for all clients together."},
    {"ROWCAST_AUTH_TIMEOUT", FIELD(DURATION, auth_timeout_ms), .fallback = "30s",
     .help = "How long a socket may stay open without an identity."},
    {"ROWCAST_QUERY_TIMEOUT", FIELD(DURATION, query_timeout_ms), .fallback = "5s",
     .help = "How long one statement may run for a client."},

    {"ROWCAST_JOURNAL", FIELD(TABLES, journal), .section = "Journal",
     CHOICES("id", "before", "after", "full", "off"), .example = "orders=full, todos=id",
     .off_word = "none",
     .help = "Tables whose changes are stored, and how fully: `id`, `before`, `after` or `full` "
             "(the default). "
             "A table that is left out keeps its journal; `off` removes it."},
    {"ROWCAST_JOURNAL_MAX_AGE", FIELD(DURATION, journal_max_age_ms), .fallback = "7d",
     .help = "How long stored changes are kept, unless a consumer still needs them."},
    {"ROWCAST_JOURNAL_MAX_BYTES", FIELD(BYTES, journal_max_bytes), .fallback = "10GB",
     .help = "How large the journal may grow before its oldest changes go, needed or not."},

    {"ROWCAST_LOG_LEVEL", FIELD(CHOICE, log_level), .section = "Logs",
     CHOICES("debug", "info", "warning", "error"), .fallback = "info",
     .help = "The least level that is written: `debug`, `info`, `warning` or `error`."},
    {"ROWCAST_LOG_FORMAT", FIELD(CHOICE, log_format), CHOICES("text", "json"), .fallback = "text",
     .help = "`text`, or `json` for one object a line."},
    {0},
};

bool setting_is_secret(const struct setting *setting)
{
    return setting->kind == SETTING_SECRET || setting->kind == SETTING_DATABASE_URL;
}
