#include "query/policy/binder.h"

#include <assert.h>
#include <pg_query.h>
#include <string.h>

/* The parser's JSON writer recurses without a check, so this bounds its stack too. */
enum { MAX_TEXT_BYTES = 32 * 1024, MAX_DEPTH = 250, MAX_STEPS = 20000 };

void analysis_init(struct analysis *analysis, const struct catalog *catalog, int role_index)
{
    *analysis = (struct analysis){.catalog = catalog, .role_index = role_index};
    analysis->tables = ARENA_NEW(&analysis->arena, enum meeting, catalog->table_count);
    analysis->functions = ARENA_NEW(&analysis->arena, enum meeting, catalog->function_count);
    analysis->columns = ARENA_NEW(&analysis->arena, column_set, catalog->table_count);
    analysis->escaped = ARENA_NEW(&analysis->arena, bool, catalog->table_count);
}

bool meet(enum meeting *meeting, enum meeting how)
{
    if (*meeting >= how)
        return false;
    *meeting = how;
    return true;
}

static json_t *parse(const char *sql)
{
    PgQueryParseResult result = pg_query_parse(sql);
    json_t *tree = result.error ? NULL : json_loads(result.parse_tree, 0, NULL);
    pg_query_free_parse_result(result);
    return tree;
}

bool take_steps(struct analysis *analysis, long steps)
{
    analysis->steps += steps;
    return analysis->depth <= MAX_DEPTH && analysis->steps <= MAX_STEPS;
}

bool take_steps_for_text(struct analysis *analysis, const char *text)
{
    size_t len = strnlen(text, MAX_TEXT_BYTES + 1);
    return take_steps(analysis, 1 + (long)len / 64) && len <= MAX_TEXT_BYTES;
}

const struct expr *bind_text(struct binder binder, const char *sql)
{
    return bind_text_for(binder, sql, NULL);
}

const struct expr *bind_text_for(struct binder binder, const char *sql, const struct usage *usage)
{
    bool failed = false;
    binder.text = sql;
    binder.failed = &failed;
    if (!take_steps_for_text(binder.analysis, sql))
        return NULL;
    json_t *tree = parse(sql), *statement;
    const struct expr *last = NULL;
    size_t i;
    const json_t *statements = json_object_get(tree, "stmts");
    json_array_foreach (statements, i, statement) {
        binder.usage = i + 1 == json_array_size(statements) ? usage : NULL;
        const json_t *query = json_object_get(json_object_get(statement, "stmt"), "SelectStmt");
        last = query ? bind_select(&binder, query) : bind_fail(&binder);
    }
    json_decref(tree);
    return failed ? NULL : last;
}

const struct expr *bind_fail(struct binder *binder)
{
    *binder->failed = true;
    return &expr_unknown;
}

struct expr *bind_node(struct binder *binder, struct expr model)
{
    binder->analysis->effects |= model.traits & EFFECTS;
    if (model.traits & UNSTABLE)
        model.readers = 0;
    return expr_new(binder->arena, model);
}

unsigned effects_begin(struct analysis *analysis)
{
    unsigned earlier = analysis->effects;
    analysis->effects = 0;
    return earlier;
}

unsigned effects_end(struct analysis *analysis, unsigned earlier)
{
    unsigned effects = analysis->effects;
    assert(!(effects & ~(unsigned)EFFECTS));
    analysis->effects |= earlier;
    return effects;
}

bool binder_sees(const struct binder *binder, struct qualified_name name, const char *schema)
{
    if (name.schema)
        return strcmp(name.schema, schema) == 0;
    for (size_t i = 0; !binder->deparsed && i < binder->search_path->count; i++) {
        const char *entry = binder->search_path->items[i];
        if (strcmp(strcmp(entry, "$user") == 0 ? binder->user.name : entry, schema) == 0)
            return true;
    }
    return false;
}

bool binder_has_session_names(const struct binder *binder)
{
    return binder->deparsed || binder->search_path == &binder->analysis->catalog->search_path;
}

const char *node_text(const json_t *node, const char *field)
{
    const char *text = json_string_value(json_object_get(node, field));
    return text ? text : "";
}

const char *node_string(const json_t *string_node)
{
    return node_text(json_object_get(string_node, "String"), "sval");
}

struct qualified_name node_name(const json_t *list)
{
    size_t count = json_array_size(list);
    return (struct qualified_name){count > 1 ? node_string(json_array_get(list, count - 2)) : NULL,
                                   node_string(json_array_get(list, count - 1))};
}
