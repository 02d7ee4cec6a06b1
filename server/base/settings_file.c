/*
 * The config file: one `NAME = "value"` a line, in libconfuse's syntax.
 *
 * Each line is parsed on its own, because libconfuse miscounts lines after a comment and lets a
 * repeated name win silently. Its messages are not passed on: they can quote part of a secret.
 */
#include "base/file.h"
#include "base/settings_table.h"
#include "base/suggest.h"
#include "base/text.h"

#include <confuse.h>
#include <ctype.h>
#include <strings.h>
#include <utlist.h>

enum { MAX_QUOTED_NAME_BYTES = 40 };

struct reader {
    struct config_entry **entries;
    struct arena *arena;
    const struct text_list *names;
    const char *path;
    int line;
};

static void stay_quiet(cfg_t *config, const char *format, va_list arguments)
{
    (void)config;
    (void)format;
    (void)arguments;
}

/* NULL if `text` does not set `name`. */
static const char *parse_value(struct arena *arena, const char *name, const char *text)
{
    cfg_opt_t options[] = {CFG_STR(name, NULL, CFGF_NONE), CFG_END()};
    cfg_t *config = cfg_init(options, CFGF_NOCASE);
    cfg_set_error_function(config, stay_quiet);
    const char *value =
        cfg_parse_buf(config, text) == CFG_SUCCESS ? cfg_getstr(config, name) : NULL;
    value = value ? arena_strdup(arena, value) : NULL;
    cfg_free(config);
    return value;
}

static const char *find_name(const struct reader *reader, const char *typed, struct error *err)
{
    struct suggestion nearest = {.typed = typed};
    struct suggestion prefixed = {.typed = arena_printf(reader->arena, "ROWCAST_%s", typed)};
    for (size_t i = 0; i < reader->names->count; i++) {
        const char *name = reader->names->items[i];
        if (strcasecmp(name, typed) == 0)
            return name;
        suggestion_offer(&nearest, name);
        suggestion_offer(&prefixed, name);
    }
    const char *meant = nearest.best ? nearest.best : prefixed.best;
    error_fill(err, ERR_BAD_SETTING,
               meant ? arena_printf(reader->arena, "did you mean %s?", meant)
                     : "rowcast settings lists them",
               "%s:%d: there is no setting %.*s", reader->path, reader->line, MAX_QUOTED_NAME_BYTES,
               typed);
    return NULL;
}

static bool refuse_line(const struct reader *reader, const char *text, struct error *err)
{
    return error_set(err, ERR_BAD_SETTING,
                     "write one NAME = \"value\" a line, with the value in straight quotes",
                     "%s:%d: this line %s", reader->path, reader->line,
                     strstr(text, "\u00A0") ? "has a no-break space" : "cannot be read");
}

/* Outside quotes libconfuse drops `*` and `+`, and ends the value at a `#` in a password. */
static bool would_be_misread(const char *value)
{
    if (*value == '"' || *value == '\'')
        return !strchr(value + 1, *value);
    bool typographic_quote = strncmp(value, "“", 2) == 0;
    return typographic_quote || strcspn(value, "*+#") < strcspn(value, " \t");
}

static bool read_line(struct reader *reader, const char *text, struct error *err)
{
    size_t name_len = 0;
    while (isalpha((unsigned char)text[name_len]) || text[name_len] == '_')
        name_len++;
    const char *equals = text + name_len + strspn(text + name_len, " \t");
    if (*equals != '=' || !name_len)
        return refuse_line(reader, text, err);
    const char *name = find_name(reader, arena_strndup(reader->arena, text, name_len), err);
    if (!name)
        return false;

    const char *written = equals + 1 + strspn(equals + 1, " \t");
    const char *value = would_be_misread(written) ? NULL
                        : *written                ? parse_value(reader->arena, name, text)
                                                  : "";
    if (!value)
        return refuse_line(reader, text, err);

    struct config_entry *entry;
    LL_SEARCH_SCALAR(*reader->entries, entry, name, name);
    if (entry)
        return error_set(err, ERR_BAD_SETTING, "keep one of them", "%s:%d: line %d sets %s too",
                         reader->path, reader->line, entry->line, name);
    entry = ARENA_NEW(reader->arena, struct config_entry, 1);
    *entry = (struct config_entry){.name = name, .value = value, .line = reader->line};
    LL_PREPEND(*reader->entries, entry);
    return true;
}

bool config_read(struct config_entry **entries, struct arena *arena, const char *path,
                 const struct text_list *names, struct error *err)
{
    struct reader reader = {.entries = entries, .arena = arena, .names = names, .path = path};
    struct buf text = {0};
    bool ok = file_read_text(path, "--config", &text, err);
    for (char *rest = text.data; ok && rest;) {
        char *line = text_trim(strsep(&rest, "\n"));
        reader.line++;
        if (strchr(line, '\r'))
            ok = error_set(err, ERR_BAD_SETTING, "save it with LF or CRLF line ends",
                           "%s:%d: a line ends in a bare carriage return", path, reader.line);
        else if (*line && *line != '#')
            ok = read_line(&reader, line, err);
    }
    buf_fini(&text);
    return ok;
}
