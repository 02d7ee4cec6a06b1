#include "query/links.h"

#include "query/key.h"
#include "query/sql.h"

typedef VEC(struct link) links;

static bool can_be_followed(const struct table *table)
{
    return !table || (table->key.count && table->sees_every_row);
}

/* A path starts at the embedding's own table or at its junction table, and ends at the root. */
static bool path_can_be_followed(const struct node *embed, bool from_junction)
{
    for (const struct node *node = embed; node; node = node->parent) {
        bool skipped = node == embed && from_junction;
        if (!can_be_followed(node_junction(node)) || !(skipped || can_be_followed(node->table)))
            return false;
    }
    return true;
}

static void add_joins_to_root(struct sql *sql, const struct node *embed, bool from_junction)
{
    for (const struct node *node = embed; node->parent; node = node->parent) {
        const struct table *junction = node_junction(node);
        if (junction && !(node == embed && from_junction)) {
            sql_printf(sql, " JOIN %s j%d ON ", junction->sql_name, node->depth);
            sql_add_target_join(sql, node);
        }
        sql_printf(sql, " JOIN %s t%d ON ", node->parent->table->sql_name, node->depth - 1);
        if (junction)
            sql_add_junction_join(sql, node);
        else
            sql_add_target_join(sql, node);
    }
}

static void add_roots_sql(struct sql *sql, const struct node *embed, bool from_junction)
{
    const struct table *table = from_junction ? node_junction(embed) : embed->table;
    const char *alias =
        arena_printf(&sql->query->arena, "%c%d", from_junction ? 'j' : 't', embed->depth);
    sql_add(sql, "SELECT DISTINCT ");
    key_add_text_sql(&sql->text, sql->query->root->table, "t0");
    sql_printf(sql, " FROM pg_catalog.unnest($1::text[]) k(key) JOIN %s %s ON ", table->sql_name,
               alias);
    key_add_equals_sql(&sql->text, table, alias, "k.key");
    add_joins_to_root(sql, embed, from_junction);
}

static bool selects_roots(const struct node *embed)
{
    for (const struct node *node = embed; node->parent; node = node->parent)
        if (!node->selects_parent)
            return false;
    return true;
}

static bool same_path(const struct link *a, const struct link *b)
{
    if (a->roots_sql && b->roots_sql)
        return strcmp(a->roots_sql, b->roots_sql) == 0;
    return a->table == b->table && a->roots_sql == b->roots_sql;
}

static bool add_link(links *all, struct sql *sql, const struct node *embed, bool from_junction)
{
    struct link link = {
        .table = from_junction ? node_junction(embed) : embed->table,
        .selects_roots = selects_roots(embed),
    };
    if (path_can_be_followed(embed, from_junction)) {
        add_roots_sql(sql, embed, from_junction);
        link.roots_sql = sql_take(sql, &sql->query->arena);
        if (!link.roots_sql)
            return false;
    }
    VEC_EACH (known, all) {
        if (same_path(known, &link)) {
            known->selects_roots |= link.selects_roots;
            return true;
        }
    }
    VEC_PUSH(all, link);
    return true;
}

static bool add_links_below(links *all, struct sql *sql, const struct node *node)
{
    for (const struct node *embed = node->children; embed; embed = embed->next)
        if ((node_junction(embed) && !add_link(all, sql, embed, true)) ||
            (!embed->table->function && !add_link(all, sql, embed, false)) ||
            !add_links_below(all, sql, embed))
            return false;
    return true;
}

bool links_collect(struct plan *plan, struct query *query)
{
    links all = {0};
    struct sql sql = {.query = query};
    bool collected = add_links_below(&all, &sql, query->root);
    VEC_EACH (link, &all)
        if (link->roots_sql)
            link->roots_sql = arena_strdup(&plan->arena, link->roots_sql);
    plan->links = arena_copy(&plan->arena, all.items, all.count * sizeof *all.items);
    plan->link_count = all.count;
    sql_fini(&sql);
    VEC_FINI(&all);
    return collected;
}
