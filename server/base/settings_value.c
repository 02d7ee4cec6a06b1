/* Turns the text of one setting into its field. */
#include "base/database_url.h"
#include "base/settings_table.h"
#include "base/text.h"
#include "base/url.h"

#include <limits.h>
#include <stdio.h>
#include <strings.h>

enum { LEAST_SECRET_BYTES = 32, MAX_PORT = 65535 };

static const char digits[] = "0123456789";

struct unit {
    const char *suffix;
    long factor;
};

struct quantity {
    const char *hint;
    long most;
    struct unit units[12];
};

static const struct quantity counts = {"write a whole number, such as 100", INT_MAX - 1, {{"", 1}}};

static const struct quantity sizes = {
    "write a size in B, kB, MB, GB or TB, such as 32MB",
    1L << 50,
    {{"", 1},
     {"B", 1},
     {"kB", 1L << 10},
     {"KiB", 1L << 10},
     {"MB", 1L << 20},
     {"MiB", 1L << 20},
     {"GB", 1L << 30},
     {"GiB", 1L << 30},
     {"TB", 1L << 40},
     {"TiB", 1L << 40}},
};

/* A bare number is refused: it could mean seconds as well as milliseconds. */
static const struct quantity durations = {
    "write a time with its unit (ms, s, m, h or d), such as 5s",
    36500 * 86400000L,
    {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"min", 60000}, {"h", 3600000}, {"d", 86400000}},
};

static const struct unit *find_unit(const struct quantity *quantity, const char *suffix)
{
    for (const struct unit *unit = quantity->units; unit->suffix; unit++)
        if (strcasecmp(unit->suffix, suffix) == 0)
            return unit;
    return NULL;
}

static bool parse_quantity(long *field, const struct quantity *quantity, long least,
                           const char *text, const char *source, struct error *err)
{
    size_t number_len = strspn(text, "0123456789.");
    const struct unit *unit =
        find_unit(quantity, text + number_len + strspn(text + number_len, " "));
    char *end;
    double number = strtod(text, &end);
    bool fractional = memchr(text, '.', number_len) != NULL;
    if (!unit || !number_len || end != text + number_len || (fractional && unit->factor == 1))
        return error_set(err, ERR_BAD_SETTING, quantity->hint, "%s cannot be \"%s\"", source,
                         url_redact(text).text);
    double value = number * (double)unit->factor;
    if (value < (double)least || value > (double)quantity->most)
        return error_set(err, ERR_BAD_SETTING, quantity->hint, "%s is too %s at \"%s\"", source,
                         value < (double)least ? "small" : "large", text);
    *field = (long)(value + 0.5);
    return true;
}

bool duration_parse(long *duration_ms, const char *text, const char *source, struct error *err)
{
    return parse_quantity(duration_ms, &durations, 1, text, source, err);
}

static bool find_choice(int *index, const char *const *choices, const char *text,
                        const char *source, struct error *err)
{
    struct buf hint = {0};
    for (*index = 0; choices[*index] && strcasecmp(choices[*index], text) != 0; ++*index)
        buf_printf(&hint, "%s%s", *index ? ", " : "use one of ", choices[*index]);
    bool found = choices[*index] != NULL;
    if (!found)
        error_fill(err, ERR_BAD_SETTING, hint.data, "%s cannot be \"%s\"", source,
                   url_redact(text).text);
    buf_fini(&hint);
    return found;
}

static bool parse_list(struct text_list *list, struct arena *arena, const char *text,
                       const char *source, struct error *err)
{
    static const char separators[] = ",\r\n";
    list->items = ARENA_NEW(arena, const char *, strlen(text));
    char *rest = arena_strdup(arena, text);
    for (char *item; (item = strsep(&rest, separators));) {
        item = text_trim(item);
        if (*item)
            list->items[list->count++] = item;
    }
    return list->count > 0 || error_set(err, ERR_BAD_SETTING, "separate entries with commas",
                                        "%s lists nothing", source);
}

static bool parse_tables(struct table_patterns *patterns, const char *const *options,
                         struct arena *arena, const char *text, const char *source,
                         struct error *err)
{
    if (!table_patterns_parse(patterns, arena, text, source, err))
        return false;
    for (size_t i = 0; i < patterns->count; i++) {
        const char *option = patterns->items[i].option;
        int index;
        if (option && !options)
            return error_set(err, ERR_BAD_SETTING, "list table names only", "%s takes no \"=%s\"",
                             source, option);
        if (option &&
            !find_choice(&index, options, option, arena_printf(arena, "a mode in %s", source), err))
            return false;
    }
    return true;
}

bool address_parse(struct address *address, const char *text)
{
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    const char *host = colon ? text : "127.0.0.1";
    size_t host_len = colon ? (size_t)(colon - text) : strlen(host);
    bool bracketed = host_len > 2 && host[0] == '[' && host[host_len - 1] == ']';
    if (bracketed) {
        host++;
        host_len -= 2;
    }

    if (!host_len || host_len >= sizeof address->host ||
        strcspn(host, bracketed ? "[]/ " : "[]/ :") != host_len)
        return false;
    if (!*port || strlen(port) >= sizeof address->port || port[strspn(port, digits)] ||
        strtol(port, NULL, 10) > MAX_PORT)
        return false;

    (void)snprintf(address->host, sizeof address->host, "%.*s", (int)host_len, host);
    (void)snprintf(address->port, sizeof address->port, "%s", port);
    return true;
}

static bool check_text(enum setting_kind kind, const char *text, const char *source,
                       struct error *err)
{
    struct address address;
    if (kind == SETTING_SECRET && strlen(text) < LEAST_SECRET_BYTES)
        return error_set(err, ERR_BAD_SETTING, "make one with: openssl rand -base64 32",
                         "%s must be %d bytes or more", source, LEAST_SECRET_BYTES);
    if (kind == SETTING_ADDRESS && !address_parse(&address, text))
        return error_set(err, ERR_BAD_SETTING,
                         "write HOST:PORT, such as 127.0.0.1:4000, 0.0.0.0:4000 or [::1]:4000",
                         "%s cannot be \"%s\"", source, url_redact(text).text);
    return true;
}

bool setting_parse(const struct setting *setting, struct settings *settings, const char *text,
                   const char *source, struct error *err)
{
    void *field = (char *)settings + setting->offset;
    long least = setting->least ? setting->least : 1;
    switch (setting->kind) {
    case SETTING_CHOICE:
        return find_choice(field, setting->choices, text, source, err);
    case SETTING_LIST:
        return parse_list(field, &settings->arena, text, source, err);
    case SETTING_DATABASE_URL:
        *(const char **)field = database_url_normalise(&settings->arena, text, source, err);
        return *(const char **)field != NULL;
    case SETTING_CLAIM_PATH:
        return claim_path_parse(field, &settings->arena, text, source, err);
    case SETTING_TABLES:
        return parse_tables(field, setting->choices, &settings->arena, text, source, err);
    case SETTING_COUNT:
        return parse_quantity(field, &counts, least, text, source, err);
    case SETTING_BYTES:
        return parse_quantity(field, &sizes, least, text, source, err);
    case SETTING_DURATION:
        return parse_quantity(field, &durations, least, text, source, err);
    default:
        *(const char **)field = text;
        return check_text(setting->kind, text, source, err);
    }
}
