/* Table lists: `todos, app."Messages"=full, public.*`, with names as SQL reads them. */
#include "base/buf.h"
#include "base/settings.h"
#include "base/url.h"

#include <ctype.h>

enum { MAX_IDENTIFIER_BYTES = 63 };

static const char space[] = " \t\r\n";

struct scanner {
    const char *at;
    struct arena *arena;
};

static bool take(struct scanner *scanner, char expected)
{
    scanner->at += strspn(scanner->at, space);
    if (*scanner->at != expected)
        return false;
    scanner->at += expected != '\0';
    return true;
}

static bool scan_quoted(struct scanner *scanner, struct buf *name)
{
    for (; *scanner->at; scanner->at++) {
        if (*scanner->at == '"' && *++scanner->at != '"')
            return true;
        buf_add_char(name, *scanner->at);
    }
    return false;
}

static bool scan_bare(struct scanner *scanner, struct buf *name)
{
    for (unsigned char c; (c = (unsigned char)*scanner->at); scanner->at++) {
        if (!isalnum(c) && c != '_' && c != '$' && c < 0x80)
            break;
        buf_add_char(name, (char)tolower(c));
    }
    return true;
}

static const char *scan_name(struct scanner *scanner)
{
    struct buf name = {0};
    bool closed = (take(scanner, '"') ? scan_quoted : scan_bare)(scanner, &name);
    bool valid = closed && name.len > 0 && name.len <= MAX_IDENTIFIER_BYTES;
    const char *copy = valid ? arena_strdup(scanner->arena, name.data) : NULL;
    buf_fini(&name);
    return copy;
}

static bool scan_table(struct scanner *scanner, struct table_pattern *pattern)
{
    pattern->schema = "public";
    if (take(scanner, '*'))
        return true;
    pattern->name = scan_name(scanner);
    if (!pattern->name || !take(scanner, '.'))
        return pattern->name != NULL;
    pattern->schema = pattern->name;
    pattern->name = NULL;
    if (take(scanner, '*'))
        return true;
    pattern->name = scan_name(scanner);
    return pattern->name != NULL;
}

static bool scan_pattern(struct scanner *scanner, struct table_pattern *pattern)
{
    if (!scan_table(scanner, pattern))
        return false;
    if (take(scanner, '=')) {
        pattern->option = scan_name(scanner);
        if (!pattern->option)
            return false;
    }
    return take(scanner, ',') || take(scanner, '\0');
}

bool table_patterns_parse(struct table_patterns *patterns, struct arena *arena, const char *text,
                          const char *source, struct error *err)
{
    static const char hint[] = "write names such as todos, app.messages, \"Mixed Case\" or "
                               "public.*, separated by commas";
    struct scanner scanner = {.at = text, .arena = arena};
    *patterns = (struct table_patterns){
        .items = ARENA_NEW(arena, struct table_pattern, strlen(text) / 2 + 1),
    };
    while (!take(&scanner, '\0')) {
        const char *start = scanner.at;
        if (!take(&scanner, ',') && !scan_pattern(&scanner, &patterns->items[patterns->count++]))
            return error_set(err, ERR_BAD_SETTING, hint, "%s has a bad table name at: %s", source,
                             url_redact(start).text);
    }
    return patterns->count > 0 ||
           error_set(err, ERR_BAD_SETTING, hint, "%s names no table", source);
}
