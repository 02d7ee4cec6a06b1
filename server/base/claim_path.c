#include "base/claim_path.h"

#include "base/text.h"

enum { MAX_INDEX_DIGITS = 3, MAX_STEPS = 32 };

/* Each scanner gives what follows the step, or NULL if there is no such step at `at`. */

static const char *scan_quoted(struct claim_step *step, struct arena *arena, const char *at)
{
    const char *end = *at == '"' || *at == '\'' ? strchr(at + 1, *at) : NULL;
    if (!end || end == at + 1)
        return NULL;
    step->name = arena_strndup(arena, at + 1, (size_t)(end - at - 1));
    step->is_quoted = true;
    return end + 1;
}

static const char *scan_bare(struct claim_step *step, struct arena *arena, const char *at)
{
    size_t len = strcspn(at, "[]\"'*(){}<>|,\\ \t");
    if (len && at[len - 1] == '.')
        len--;
    step->name = arena_strndup(arena, at, len);
    bool has_empty_name = !len || *at == '.' || at[len - 1] == '.' || strstr(step->name, "..");
    return has_empty_name ? NULL : at + len;
}

static const char *scan_subscript(struct claim_step *step, struct arena *arena, const char *at)
{
    size_t digits = text_count_digits(at);
    if (digits > MAX_INDEX_DIGITS)
        return NULL;
    step->index = digits ? strtoul(at, NULL, 10) : 0;
    at = digits ? at + digits : scan_quoted(step, arena, at);
    return at && *at == ']' ? at + 1 : NULL;
}

static const char *scan_step(struct claim_step *step, struct arena *arena, const char *at,
                             bool is_first)
{
    bool has_dot = *at == '.';
    at += has_dot;
    if (*at == '[')
        return scan_subscript(step, arena, at + 1);
    if (!has_dot && !is_first)
        return NULL;
    return (*at == '"' ? scan_quoted : scan_bare)(step, arena, at);
}

bool claim_path_parse(struct claim_path *path, struct arena *arena, const char *text,
                      const char *source, struct error *err)
{
    *path = (struct claim_path){text, ARENA_NEW(arena, struct claim_step, MAX_STEPS), 0};
    const char *at = text + (text_starts_with(text, "$.") || text_starts_with(text, "$["));
    for (; at && *at && path->count < MAX_STEPS; path->count++)
        at = scan_step(&path->steps[path->count], arena, at, path->count == 0);

    return (at && !*at && path->steps[0].name) ||
           error_set(err, ERR_BAD_SETTING,
                     "write it like role, app_metadata.role, roles[0] or \"odd name\".role; a "
                     "list of roles needs no filter",
                     "%s is not a path to a claim", source);
}

/* A member whose name has the dots in it wins over the nested one that they would spell. */
static const json_t *find_dotted(const json_t *object, const char *name)
{
    const json_t *found = json_object_get(object, name);
    for (const char *dot = name; !found && (dot = strchr(dot, '.')); dot++) {
        const json_t *inner = json_object_getn(object, name, (size_t)(dot - name));
        found = inner ? find_dotted(inner, dot + 1) : NULL;
    }
    return found;
}

const json_t *claim_path_find(const struct claim_path *path, const json_t *claims)
{
    const json_t *value = claims;
    for (size_t i = 0; value && i < path->count; i++) {
        const struct claim_step *step = &path->steps[i];
        value = !step->name       ? json_array_get(value, step->index)
                : step->is_quoted ? json_object_get(value, step->name)
                                  : find_dotted(value, step->name);
    }
    return value;
}
