#include "api/supabase/binding.h"

#include "api/supabase/filter.h"
#include "base/hash.h"

#include <strings.h>

static unsigned kinds_named(const char *event)
{
    static const char *const names[] = {
        [CHANGE_INSERT] = "INSERT", [CHANGE_UPDATE] = "UPDATE", [CHANGE_DELETE] = "DELETE"};
    for (unsigned kind = 0; event && kind < COUNT_OF(names); kind++)
        if (strcasecmp(event, names[kind]) == 0)
            return 1U << kind;
    return !event || strcmp(event, "*") == 0 ? ~0U : 0;
}

static const char *name_or_any(struct arena *arena, const char *name, const char *fallback)
{
    if (!name || !*name)
        return fallback;
    return strcmp(name, "*") == 0 ? NULL : arena_strdup(arena, name);
}

static bool check_shape(const json_t *json, struct error *err)
{
    static const char *const texts[] = {"event", "schema", "table", "filter"};
    if (!json_is_object(json))
        return error_set(err, ERR_BAD_MESSAGE, "write {event, schema, table}",
                         "a binding is not an object");
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (!message_lacks(json, texts[i]) && !message_text(json, texts[i]))
            return error_set(err, ERR_BAD_MESSAGE, NULL, "a binding's \"%s\" is not a string",
                             texts[i]);
    return true;
}

static bool add_select(struct buf *arguments, const json_t *binding, struct error *err)
{
    const json_t *columns = json_object_get(binding, "select");
    bool valid = json_is_array(columns) || message_lacks(binding, "select");
    buf_add_str(arguments, json_array_size(columns) ? "select=" : "select=*");
    for (size_t i = 0; valid && i < json_array_size(columns); i++) {
        const char *name = json_string_value(json_array_get(columns, i));
        valid = name != NULL;
        buf_add_str(arguments, i ? "," : "");
        filter_add_quoted(arguments, valid ? name : "");
    }
    return valid || error_set(err, ERR_BAD_QUERY, "write select: ['id', 'title']",
                              "a binding's \"select\" is not a list of column names");
}

static bool parse_binding(struct binding *binding, struct arena *arena, const json_t *json,
                          struct error *err)
{
    if (!check_shape(json, err))
        return false;
    const char *event = message_text(json, "event");
    binding->kinds = kinds_named(event);
    if (!binding->kinds)
        return error_set(err, ERR_BAD_QUERY, "use INSERT, UPDATE, DELETE or *",
                         "there is no event \"%s\"", event);
    binding->schema = name_or_any(arena, message_text(json, "schema"), "public");
    binding->table = name_or_any(arena, message_text(json, "table"), NULL);

    const char *filter = message_text(json, "filter");
    struct buf arguments = {0};
    bool parsed =
        add_select(&arguments, json, err) && (!filter || filter_translate(&arguments, filter, err));
    binding->arguments = arena_take(arena, &arguments);
    return parsed;
}

struct alike {
    struct binding *last;
    UT_hash_handle hh;
};

static void link_alike(struct bindings *bindings)
{
    struct arena scratch = {0};
    struct alike *by_query = NULL;
    for (struct binding *binding = bindings->items; binding < bindings->items + bindings->count;
         binding++) {
        struct buf text = {0};
        binding_add_query(&text, binding, binding->schema ? binding->schema : "*",
                          binding->table ? binding->table : "*");
        const char *query = arena_take(&scratch, &text);

        struct alike *alike;
        HASH_FIND_STR(by_query, query, alike);
        if (alike) {
            alike->last->next_alike = binding;
            binding->is_repeat = true;
        } else {
            alike = ARENA_NEW(&scratch, struct alike, 1);
            HASH_ADD_KEYPTR(hh, by_query, query, strlen(query), alike);
        }
        alike->last = binding;
    }
    HASH_CLEAR(hh, by_query);
    arena_fini(&scratch);
}

bool bindings_parse(struct bindings *bindings, struct arena *arena, const json_t *config,
                    struct error *err)
{
    const json_t *list = json_object_get(config, "postgres_changes");
    *bindings = (struct bindings){.items = ARENA_NEW(arena, struct binding, json_array_size(list))};
    for (; bindings->count < json_array_size(list); bindings->count++)
        if (!parse_binding(&bindings->items[bindings->count], arena,
                           json_array_get(list, bindings->count), err))
            return false;
    link_alike(bindings);
    return true;
}

bool binding_covers(const struct binding *binding, const struct table *table, int role_index)
{
    bool covers = table->listed && table->key.count &&
                  (!binding->schema || strcmp(binding->schema, table->schema) == 0) &&
                  (!binding->table || strcmp(binding->table, table->name) == 0);
    for (size_t i = 0; covers && i < table->key.count; i++)
        covers = table->key.items[i]->readable_by >> role_index & 1;
    return covers;
}

void binding_add_query(struct buf *query, const struct binding *binding, const char *schema,
                       const char *table)
{
    filter_add_quoted(query, schema);
    buf_add_char(query, '.');
    filter_add_quoted(query, table);
    buf_add_char(query, '?');
    buf_add_str(query, binding->arguments);
}
