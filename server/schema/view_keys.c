/*
 * Gives each listed view the keys of its base tables. A view that shows `deals.company_id` refers
 * to `companies` as `deals` does, and to every listed view that shows `companies.id`.
 *
 * PostgreSQL's stored query says which column each of a view's columns comes from, through joins,
 * subqueries and WITH. An expression or a UNION comes from none.
 */
#include "base/text.h"
#include "schema/loader.h"

/* A view that shows a key's columns several times has a foreign key for each combination. */
enum { MAX_COMBINATIONS = 16, MAX_VIEW_DEPTH = 32 };

struct origin {
    const struct table *table; /* NULL if it has none */
    const struct column *column;
};

/* One end of a foreign key. */
struct end {
    const struct table *table;
    struct column_list columns;
};

typedef VEC(struct end) ends;

struct deriver {
    struct loader *loader;
    struct arena scratch;
    struct origin **origins; /* by table and column; NULL for a table that is no view */
};

static const struct column *column_numbered(const struct table *table, long number)
{
    for (size_t i = 0; table && i < table->column_count; i++)
        if (table->columns[i].number == number)
            return &table->columns[i];
    return NULL;
}

static bool read_field(const char *at, const char *name, long *value)
{
    if (!text_starts_with(at, name))
        return false;
    *value = strtol(at + strlen(name), NULL, 10);
    return true;
}

/*
 * The tree reads `({QUERY … :targetList ({TARGETENTRY … :resno 1 … :resorigtbl 16385 :resorigcol
 * 2`. Entries that lie deeper belong to subqueries. Braces and spaces in names are escaped.
 */
static void read_origins(struct deriver *deriver, const struct table *view, const char *tree)
{
    const struct catalog *catalog = deriver->loader->catalog;
    struct origin *origins = ARENA_NEW(&deriver->scratch, struct origin, view->column_count);
    deriver->origins[view - catalog->tables] = origins;

    long depth = 0, position = 0, oid = 0, number = 0;
    for (const char *at = tree; *at; at++) {
        depth += (*at == '{') - (*at == '}');
        if (*at == '\\' && at[1])
            at++;
        else if (*at == ' ' && depth == 2 && !read_field(at, " :resno ", &position) &&
                 !read_field(at, " :resorigtbl ", &oid) &&
                 read_field(at, " :resorigcol ", &number) && position >= 1 &&
                 (size_t)position <= view->column_count) {
            const struct table *table = catalog_find_oid(catalog, (Oid)oid);
            const struct column *column = column_numbered(table, number);
            origins[position - 1] = (struct origin){column ? table : NULL, column};
        }
    }
}

/* Follows a column through any views to the table that stores it. */
static struct origin find_origin(const struct deriver *deriver, struct origin at)
{
    for (int depth = 0; at.table && depth < MAX_VIEW_DEPTH; depth++) {
        const struct origin *origins =
            deriver->origins[at.table - deriver->loader->catalog->tables];
        if (!origins)
            return at;
        at = origins[at.column - at.table->columns];
    }
    return (struct origin){0};
}

/* Adds each way in which `shown.table` shows the columns `wanted`, after those in `shown`. */
static void add_combinations(struct deriver *deriver, ends *all, struct end shown,
                             const struct column_list *wanted, size_t most)
{
    struct column_list *columns = &shown.columns;
    if (columns->count == wanted->count) {
        columns->items = arena_copy(deriver->loader->arena, (const void *)columns->items,
                                    columns->count * sizeof(const struct column *));
        VEC_PUSH(all, shown);
        return;
    }

    size_t part = columns->count++;
    for (size_t i = 0; i < shown.table->column_count && all->count < most; i++) {
        struct origin own = {shown.table, &shown.table->columns[i]};
        if (find_origin(deriver, own).column != wanted->items[part])
            continue;
        size_t before = all->count;
        columns->items[part] = own.column;
        add_combinations(deriver, all, shown, wanted, most);
        if (all->count == before)
            return;
    }
}

static void add_showings(struct deriver *deriver, ends *all, const struct table *view,
                         const struct column_list *wanted)
{
    struct end shown = {view,
                        {ARENA_NEW(&deriver->scratch, const struct column *, wanted->count), 0}};
    add_combinations(deriver, all, shown, wanted, all->count + MAX_COMBINATIONS);
}

static bool is_listed_view(const struct deriver *deriver, const struct table *table)
{
    return table->listed && deriver->origins[table - deriver->loader->catalog->tables];
}

/* `base` comes first. */
static ends find_ends(struct deriver *deriver, struct end base)
{
    const struct catalog *catalog = deriver->loader->catalog;
    ends all = {0};
    VEC_PUSH(&all, base);
    for (size_t i = 0; i < catalog->table_count; i++)
        if (is_listed_view(deriver, &catalog->tables[i]))
            add_showings(deriver, &all, &catalog->tables[i], &base.columns);
    return all;
}

static void derive_foreign_keys(struct deriver *deriver, const struct foreign_key *base)
{
    ends sources = find_ends(deriver, (struct end){base->from, base->from_columns});
    ends targets = find_ends(deriver, (struct end){base->to, base->to_columns});
    VEC_EACH (from, &sources) {
        VEC_EACH (to, &targets) {
            if (from == sources.items && to == targets.items)
                continue;
            struct foreign_key key = {base->name,    from->table, to->table,
                                      from->columns, to->columns, .unique = base->unique};
            loader_attach_foreign_key(deriver->loader,
                                      arena_copy(deriver->loader->arena, &key, sizeof key));
        }
    }
    VEC_FINI(&sources);
    VEC_FINI(&targets);
}

/* Of several tables, the first whose whole key the view shows. */
static void derive_base_key(struct deriver *deriver, struct table *view)
{
    ends found = {0};
    for (size_t i = 0; i < view->column_count && !found.count; i++) {
        const struct table *base =
            find_origin(deriver, (struct origin){view, &view->columns[i]}).table;
        if (base && base->key.count)
            add_showings(deriver, &found, view, &base->key);
    }
    if (found.count)
        view->base_key = found.items[0].columns;
    VEC_FINI(&found);
}

static void derive(struct deriver *deriver)
{
    const struct catalog *catalog = deriver->loader->catalog;
    VEC(const struct foreign_key *) declared = {0};
    for (size_t i = 0; i < catalog->table_count; i++) {
        struct table *table = loader_table(deriver->loader, catalog->tables[i].oid);
        if (is_listed_view(deriver, table))
            derive_base_key(deriver, table);
        for (size_t j = 0; j < table->foreign_key_count; j++)
            if (table->foreign_keys[j]->from == table)
                VEC_PUSH(&declared, table->foreign_keys[j]);
    }

    VEC_EACH (key, &declared)
        derive_foreign_keys(deriver, *key);
    VEC_FINI(&declared);
}

bool load_view_keys(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "view_queries");
    if (!rows)
        return false;

    struct deriver deriver = {.loader = loader};
    deriver.origins = ARENA_NEW(&deriver.scratch, struct origin *, loader->catalog->table_count);
    EACH_ROW (row, rows)
        read_origins(&deriver, loader_table(loader, row_oid(row, "view")), row_text(row, "tree"));
    derive(&deriver);

    arena_fini(&deriver.scratch);
    PQclear(rows);
    return true;
}
