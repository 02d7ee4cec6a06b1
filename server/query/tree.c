#include "query/tree.h"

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
