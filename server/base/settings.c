/*
 * Finds each setting's text in the environment, the config file or the table, in that order, and
 * then works out the settings that follow from others. A value that is probably not what its author
 * meant is refused by name: a check that is silently off is worse than a server that does not
 * start.
 */
#include "base/settings.h"

#include "base/file.h"
#include "base/memory_limit.h"
#include "base/settings_table.h"
#include "base/suggest.h"
#include "base/text.h"

#include <assert.h>
#include <ctype.h>
#include <strings.h>
#include <unistd.h>

struct loader {
    struct settings *settings;
    struct arena *arena;
    const char *config_path;
    struct config_entry *config;
    bool default_role_named; /* if only as `none` */
};

/* A value, and what errors call it. `text` is NULL when it is unset. */
struct given {
    char *text;
    const char *source;
    const char *unset_variable;
};

typedef struct given lookup_fn(const struct loader *loader, const char *name);

static struct given from_environment(const struct loader *loader, const char *name)
{
    const char *text = getenv(name);
    return (struct given){.text = text && *text ? arena_strdup(loader->arena, text) : NULL,
                          .source = name};
}

static struct given from_config(const struct loader *loader, const char *name)
{
    for (const struct config_entry *entry = loader->config; entry; entry = entry->next)
        if ((*entry->value || entry->unset_variable) && strcmp(entry->name, name) == 0)
            return (struct given){
                arena_strdup(loader->arena, entry->value),
                arena_printf(loader->arena, "%s (%s:%d)", name, loader->config_path, entry->line),
                entry->unset_variable,
            };
    return (struct given){0};
}

static const char *file_variant(struct arena *arena, const struct setting *setting)
{
    return arena_printf(arena, "%s_FILE", setting->name);
}

static bool read_secret_file(const struct loader *loader, struct given path, struct given *given,
                             struct error *err)
{
    struct buf contents = {0};
    bool ok = file_read_text(text_trim(path.text), path.source, &contents, err);
    *given = (struct given){
        .text = text_trim(arena_strdup(loader->arena, buf_str(&contents))),
        .source = arena_printf(loader->arena, "the file in %s", path.source),
    };
    buf_fini(&contents);
    return ok && (*given->text || error_set(err, ERR_BAD_SETTING, "write the value into it",
                                            "%s is empty", given->source));
}

static bool check_variables(struct given given, struct error *err)
{
    return !given.unset_variable ||
           error_set(err, ERR_BAD_SETTING, "set it, or write ${NAME:-} if it may be empty",
                     "%s needs the variable %s, which is not set or empty", given.source,
                     given.unset_variable);
}

/* `docker run --env-file` keeps quotes. Double ones mean something in names of tables and claims.
 */
static bool check_quotes(const struct setting *setting, struct given given, struct error *err)
{
    size_t len = given.text ? strlen(given.text) : 0;
    bool has_names = setting->kind == SETTING_TABLES || setting->kind == SETTING_CLAIM_PATH;
    const char *quotes = has_names ? "'" : "'\"";
    return len < 2 || !strchr(quotes, given.text[0]) || given.text[len - 1] != given.text[0] ||
           error_set(err, ERR_BAD_SETTING,
                     "take them away: some tools, such as docker --env-file, keep quotes",
                     "%s has quotes around its value", given.source);
}

/* Every byte of a secret counts, except what is left of a CRLF line end in a file of variables. */
static char *trim_value(const struct setting *setting, char *text)
{
    size_t len = strlen(text);
    if (setting->kind != SETTING_SECRET)
        text = text_trim(text);
    else if (len && text[len - 1] == '\r')
        text[len - 1] = '\0';
    return *text ? text : NULL;
}

static bool look_up(const struct loader *loader, lookup_fn *lookup, const struct setting *setting,
                    struct given *given, struct error *err)
{
    *given = lookup(loader, setting->name);
    if (!check_variables(*given, err))
        return false;
    if (given->text)
        given->text = trim_value(setting, given->text);
    if (!setting_is_secret(setting))
        return true;

    struct given path = lookup(loader, file_variant(loader->arena, setting));
    if (path.text && given->text)
        return error_set(err, ERR_BAD_SETTING, "keep one of them", "both %s and %s are set",
                         given->source, path.source);
    return !path.text || (check_variables(path, err) && read_secret_file(loader, path, given, err));
}

/* Some settings mean more when the operator names them, even as what they are by default. */
static void note_named(struct loader *loader, const struct setting *setting)
{
    loader->settings->roles_named |= setting->offset == offsetof(struct settings, roles);
    loader->settings->role_claim_named |= setting->offset == offsetof(struct settings, role_claim);
    loader->default_role_named |= setting->offset == offsetof(struct settings, default_role);
}

static bool load_one(struct loader *loader, const struct setting *setting, struct error *err)
{
    struct given given;
    if (!look_up(loader, from_environment, setting, &given, err) ||
        (!given.text && !look_up(loader, from_config, setting, &given, err)) ||
        !check_quotes(setting, given, err))
        return false;
    if (given.text)
        note_named(loader, setting);

    const char *text = given.text ? given.text : setting->fallback;
    if (!text || (setting->off_word && strcasecmp(text, setting->off_word) == 0))
        return true;
    if (!setting_parse(setting, loader->settings, text, given.text ? given.source : setting->name,
                       err))
        return false;

    if (!given.text && setting->memory_divisor) {
        long *limit = (long *)((char *)loader->settings + setting->offset);
        long share = memory_limit_bytes() / setting->memory_divisor;
        *limit = share < *limit ? share : *limit;
    }
    return true;
}

static struct text_list all_names(struct arena *arena)
{
    size_t count = 0;
    while (setting_table[count].name)
        count++;
    struct text_list names = {.items = ARENA_NEW(arena, const char *, 2 * count)};
    for (const struct setting *setting = setting_table; setting->name; setting++) {
        names.items[names.count++] = setting->name;
        if (setting_is_secret(setting))
            names.items[names.count++] = file_variant(arena, setting);
    }
    return names;
}

/* Only near misses are reported: other tools may set variables with the same prefix. */
static void warn_of_misspellings(struct arena *arena, const struct text_list *names)
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (strncasecmp(*variable, "ROWCAST_", strlen("ROWCAST_")) != 0)
            continue;
        const char *typed = arena_strndup(arena, *variable, strcspn(*variable, "="));
        struct suggestion nearest = {.typed = typed};
        for (size_t i = 0; i < names->count; i++) {
            const char *name = names->items[i];
            bool prefixed = text_starts_with(name, "ROWCAST_");
            if (!prefixed && strcasecmp(name, typed + strlen("ROWCAST_")) == 0)
                nearest = (struct suggestion){.typed = typed, .best = name};
            suggestion_offer(&nearest, name);
        }
        size_t tolerated = (strlen(typed) - strlen("ROWCAST_") + 1) / 3;
        if (nearest.best && nearest.distance <= tolerated && strcmp(nearest.best, typed) != 0)
            log_warning("%s is not a setting and has no effect (did you mean %s?)", typed,
                        nearest.best);
    }
}

/* It may be meant, if the signer has the same bytes. More often every token is refused for it. */
static void warn_of_padded_secret(const char *secret)
{
    if (secret &&
        (isspace((unsigned char)*secret) || isspace((unsigned char)secret[strlen(secret) - 1])))
        log_warning(
            "ROWCAST_JWT_SECRET starts or ends with white space, which counts as part of it");
}

int text_list_find(const struct text_list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return (int)i;
    return -1;
}

static void add_client_role(struct text_list *roles, const char *role)
{
    if (text_list_find(roles, role) < 0)
        roles->items[roles->count++] = role;
}

static bool derive_client_roles(struct settings *settings, struct error *err)
{
    struct text_list *roles = &settings->client_roles;
    roles->items = ARENA_NEW(&settings->arena, const char *, settings->roles.count + 1);
    for (size_t i = 0; i < settings->roles.count; i++) {
        /* To PostgreSQL, the role "none" means the login role. */
        if (strcmp(settings->roles.items[i], "none") == 0)
            return error_set(err, ERR_BAD_SETTING, "name roles that exist in the database",
                             "ROWCAST_ROLES cannot hold \"none\"");
        add_client_role(roles, settings->roles.items[i]);
    }

    settings->roles = *roles;
    if (settings->anon_role)
        add_client_role(roles, settings->anon_role);
    return roles->count <= MAX_CLIENT_ROLES ||
           error_set(err, ERR_BAD_SETTING, "tell users apart by claims, not by roles",
                     "ROWCAST_ROLES and ROWCAST_ANON_ROLE name more than %d roles",
                     MAX_CLIENT_ROLES);
}

/* Whoever names a role claim expects it in every token, so a token without it is not promoted. */
static bool derive_default_role(const struct loader *loader, struct error *err)
{
    struct settings *settings = loader->settings;
    if (!loader->default_role_named && !settings->role_claim_named) {
        if (text_list_find(&settings->roles, "authenticated") >= 0)
            settings->default_role = "authenticated";
        else if (settings->roles.count == 1)
            settings->default_role = settings->roles.items[0];
    }

    return !settings->default_role ||
           text_list_find(&settings->client_roles, settings->default_role) >= 0 ||
           error_set(err, ERR_BAD_SETTING, "add it there, or choose one of those",
                     "ROWCAST_DEFAULT_ROLE is not among ROWCAST_ROLES");
}

static bool check_together(const struct settings *settings, struct error *err)
{
    if (!settings->tls_cert != !settings->tls_key)
        return error_set(err, ERR_BAD_SETTING, "set both or neither",
                         "only one of ROWCAST_TLS_CERT and ROWCAST_TLS_KEY is set");
    if (settings->query_timeout_ms > INT32_MAX)
        return error_set(err, ERR_BAD_SETTING, "PostgreSQL allows 24d at most",
                         "ROWCAST_QUERY_TIMEOUT is too large");
    return true;
}

bool settings_load(struct settings *settings, const char *config_path, struct error *err)
{
    *settings = (struct settings){0};
    struct loader loader = {
        .settings = settings, .arena = &settings->arena, .config_path = config_path};
    struct text_list names = all_names(loader.arena);
    bool ok = !config_path || config_read(&loader.config, loader.arena, config_path, &names, err);
    for (const struct setting *setting = setting_table; ok && setting->name; setting++)
        ok = load_one(&loader, setting, err);
    if (!ok || !derive_client_roles(settings, err) || !derive_default_role(&loader, err) ||
        !check_together(settings, err)) {
        settings_fini(settings);
        return false;
    }

    if (!settings->database_direct_url)
        settings->database_direct_url = settings->database_url;
    log_configure(settings->log_level, settings->log_format);
    warn_of_misspellings(loader.arena, &names);
    warn_of_padded_secret(settings->jwt_secret);
    return true;
}

void settings_fini(struct settings *settings)
{
    arena_fini(&settings->arena);
}

bool settings_require(const struct settings *settings, const char *name, struct error *err)
{
    const struct setting *setting = setting_table;
    while (setting->name && strcmp(setting->name, name) != 0)
        setting++;
    assert(setting->name && setting->example);
    const void *field = (const char *)settings + setting->offset;
    if (setting->kind == SETTING_TABLES ? ((const struct table_patterns *)field)->count > 0
                                        : *(const char *const *)field != NULL)
        return true;
    struct buf hint = {0};
    buf_printf(&hint, "set it in the environment or the config file, for example to \"%s\"",
               setting->example);
    error_fill(err, ERR_BAD_SETTING, hint.data, "%s is not set", name);
    buf_fini(&hint);
    return false;
}
