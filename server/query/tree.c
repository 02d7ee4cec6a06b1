#include "query/tree.h"

const struct function *query_use(struct query *query, const struct function *function)
{
    for (const struct used_function *used = query->functions; used; used = used->next)
        if (used->function == function)
            return function;

    struct used_function *used = ARENA_NEW(&query->arena, struct used_function, 1);
    used->function = function;
    LL_APPEND(query->functions, used);
    return function;
}

bool text_names_a_moving_time(const char *text, const char *type_sql, char category)
{
    static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
    bool temporal =
        category == 'D' || category == 'R' || (category == 'A' && !strstr(type_sql, "text"));
    for (size_t i = 0; temporal && i < COUNT_OF(words); i++)
        if (strcasestr(text, words[i]))
            return true;
    return false;
}

bool node_is_whole_row(const struct node *node)
{
    return node->outputs && node->outputs->kind == OUTPUT_STAR && !node->outputs->next;
}

bool node_is_total(const struct node *node)
{
    for (const struct output *output = node->outputs; output; output = output->next)
        if (!output->aggregate)
            return false;
    return node->grouped;
}

struct node *node_find_embed(const struct node *node, const char *name)
{
    struct node *by_name = NULL;
    for (struct node *child = node->children; child; child = child->next) {
        if (strcmp(child->label, name) == 0)
            return child;
        if (!by_name && strcmp(child->name, name) == 0)
            by_name = child;
    }
    return by_name;
}

struct node *query_require_embed(struct query *query, const struct node *node, const char *name)
{
    struct node *embed = node_find_embed(node, name);
    if (embed)
        return embed;
    query->postgrest_code = "PGRST108";
    error_fill(query->err, ERR_BAD_QUERY, "embed it in select, as in select=*,name(*)",
               "\"%s\" is not an embedded resource in this query", name);
    return NULL;
}
