#include "base/database_url.h"

#include "base/text.h"

#include <libpq-fe.h>
#include <strings.h>

enum { MAX_PARAMETER_NAME_BYTES = 40 };

/* These tune another tool's own pool, driver or naming. None decides what is reached, or how
 * safely. */
static const char *const passed_over[] = {
    /* Prisma */
    "schema", "pgbouncer", "connection_limit", "pool_timeout", "socket_timeout",
    "statement_cache_size", "max_connection_lifetime", "max_idle_connection_lifetime",
    /* Supabase and node-postgres */
    "supa", "workaround", "uselibpqcompat",
    /* JDBC */
    "currentSchema", "ApplicationName", "prepareThreshold", "preparedStatementCacheQueries",
    "preferQueryMode", "reWriteBatchedInserts", "stringtype", "defaultRowFetchSize", "tcpKeepAlive",
    "loginTimeout", "connectTimeout", "socketTimeout",
    /* pgx, asyncpg, Rails, Ecto and Doctrine */
    "pool_max_conns", "pool_min_conns", "pool_max_conn_lifetime", "pool_max_conn_idle_time",
    "default_query_exec_mode", "prepared_statement_cache_size", "pool", "prepared_statements",
    "encoding", "pool_size", "serverVersion", "charset"};

/* Other tools' words for TLS. To pass over one that asks for it would weaken the connection. */
static const struct translation {
    const char *theirs, *ours;
    bool wins; /* over an sslmode in the same URL */
} translations[] = {
    {"ssl=true", "sslmode=require", false},
    {"ssl=1", "sslmode=require", false},
    {"ssl=require", "sslmode=require", false},
    {"ssl=false", "", false},
    {"ssl=0", "", false},
    {"sslmode=no-verify", "sslmode=require", false},
    {"sslaccept=accept_invalid_certs", "", false},
    {"sslaccept=strict", "sslmode=verify-full", true},
};

static bool refuse_form(const char *source, struct error *err)
{
    return error_set(err, ERR_BAD_SETTING,
                     "write postgres://USER:PASSWORD@HOST:PORT/DATABASE; in the password write / "
                     "as %2F, @ as %40, & as %26 and % as %25",
                     "%s is not a PostgreSQL URL, or its password needs percent-encoding", source);
}

static bool mentions_password(const char *text)
{
    return strcasestr(text, "password=") || strcasestr(text, "pwd=");
}

/* What follows `postgres://`, `jdbc:postgresql://` or `postgresql+asyncpg://`; or NULL. */
static const char *skip_scheme(const char *text)
{
    if (strncasecmp(text, "jdbc:", strlen("jdbc:")) == 0)
        text += strlen("jdbc:");
    const char *colon = text + strcspn(text, ":= ");
    bool is_postgres = strncasecmp(text, "postgres", strlen("postgres")) == 0;
    return is_postgres && text_starts_with(colon, "://") ? colon + strlen("://") : NULL;
}

static bool is_passed_over(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(passed_over); i++)
        if (strcasecmp(passed_over[i], name) == 0)
            return true;
    return false;
}

static const struct translation *find_translation(const char *parameter)
{
    for (size_t i = 0; i < COUNT_OF(translations); i++)
        if (strcasecmp(translations[i].theirs, parameter) == 0)
            return &translations[i];
    return NULL;
}

static bool is_known_to_libpq(struct arena *arena, const char *name)
{
    PQconninfoOption *options = PQconninfoParse(arena_printf(arena, "postgres://?%s=", name), NULL);
    bool is_known = options != NULL;
    PQconninfoFree(options);
    return is_known;
}

static void add_parameter(struct buf *query, const char *parameter)
{
    if (*parameter)
        buf_printf(query, "%s%s", query->len ? "&" : "", parameter);
}

/* Cuts `given` up. libpq lets the last of a repeated parameter win. */
static bool rewrite_query(struct buf *query, struct arena *arena, char *given, const char *source,
                          struct error *err)
{
    /* With an `@` ahead, or after `password=`, what looks like a name may be part of a password. */
    bool may_name = !strchr(given, '@');
    const char *first = "", *last = "";
    struct buf kept = {0};
    for (char *parameter; (parameter = strsep(&given, "&"));) {
        const struct translation *translation = find_translation(parameter);
        const char *name = arena_strndup(arena, parameter, strcspn(parameter, "="));
        if (translation && *translation->ours)
            *(translation->wins ? &last : &first) = translation->ours;
        if (translation || !*parameter || (is_passed_over(name) && !strchr(parameter, '@')))
            continue;

        if (!is_known_to_libpq(arena, name)) {
            buf_fini(&kept);
            if (!may_name || !strchr(parameter, '='))
                return refuse_form(source, err);
            return error_set(err, ERR_BAD_SETTING, "take it out, or use libpq's word for it",
                             "%s has the parameter %.*s, which libpq does not know", source,
                             MAX_PARAMETER_NAME_BYTES, name);
        }
        may_name = may_name && !mentions_password(parameter);
        add_parameter(&kept, parameter);
    }

    add_parameter(query, first);
    add_parameter(query, arena_take(arena, &kept));
    add_parameter(query, last);
    return true;
}

/* `rest` follows the scheme. It is split where libpq will split it. */
static const char *rewrite_url(struct arena *arena, const char *rest, const char *source,
                               struct error *err)
{
    size_t login_len = strcspn(rest, "@/");
    login_len = rest[login_len] == '@' ? login_len + 1 : 0;
    const char *login = arena_strndup(arena, rest, login_len);
    char *given_query = arena_strdup(arena, rest + login_len);
    const char *place = strsep(&given_query, "?");
    if (strchr(place, '@') || (strchr(login, '?') && mentions_password(login))) {
        refuse_form(source, err);
        return NULL;
    }

    struct buf query = {0};
    if (given_query && !rewrite_query(&query, arena, given_query, source, err))
        return NULL;
    const char *url = arena_printf(arena, "postgres://%s%s%s%s", login, place, query.len ? "?" : "",
                                   buf_str(&query));
    buf_fini(&query);
    return url;
}

/* As in `host=db;password=x`, which libpq takes for one long host name. */
static bool may_hold_password(const PQconninfoOption *option)
{
    const char *value = option->val;
    if (!value || !*value || strstr(option->keyword, "password"))
        return false;
    if (strcmp(option->keyword, "port") == 0)
        return value[strspn(value, "0123456789, ")] != '\0';
    /* A host that starts with `@` is a socket in Linux's abstract namespace. */
    if (text_starts_with(option->keyword, "host") && *value != '/' && strchr(value + 1, '@'))
        return true;
    return mentions_password(value) || strstr(value, "://");
}

/* libpq's own complaint is not asked for, since it quotes the text. */
static bool is_sound(const char *conninfo)
{
    PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
    bool sound = options != NULL;
    for (const PQconninfoOption *option = options; sound && option->keyword; option++)
        sound = !may_hold_password(option);
    PQconninfoFree(options);
    return sound;
}

const char *database_url_normalise(struct arena *arena, const char *text, const char *source,
                                   struct error *err)
{
    const char *rest = skip_scheme(text);
    const char *url = rest ? rewrite_url(arena, rest, source, err) : arena_strdup(arena, text);
    return url && (is_sound(url) || refuse_form(source, err)) ? url : NULL;
}
