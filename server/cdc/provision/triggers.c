#include "cdc/provision/triggers.h"

#include "cdc/coverage.h"
#include "cdc/provision/trigger_body.h"

#include <openssl/sha.h>
#include <stdio.h>

enum { DIGEST_DIGITS = 16 };

struct trigger_kind {
    const char *name;
    int type; /* pg_trigger.tgtype */
    const char *events, *firing;
};

static const struct trigger_kind statement_kinds[] = {
    {"insert", 4, "INSERT", "REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT"},
    {"delete", 8, "DELETE", "REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT"},
    {"update", 16, "UPDATE",
     "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT"},
    {"truncate", 32, "TRUNCATE", "FOR EACH STATEMENT"},
    {0},
};

static const struct trigger_kind row_kinds[] = {
    {"rows", 29, "INSERT OR UPDATE OR DELETE", "FOR EACH ROW"},
    {"truncate", 32, "TRUNCATE", "FOR EACH STATEMENT"},
    {0},
};

static const struct trigger_kind *kinds_of(const struct trigger_set *set)
{
    return set->per_row ? row_kinds : statement_kinds;
}

static void write_digest(char out[DIGEST_DIGITS + 1], const char *text)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    for (size_t i = 0; i < DIGEST_DIGITS / 2; i++)
        snprintf(out + 2 * i, 3, "%02x", digest[i]);
}

void trigger_set_init(struct trigger_set *set, const struct table *relation, bool listed,
                      bool replicated)
{
    /* Statement triggers miss writes that name a partition or a parent, and replicated ones. */
    bool in_family =
        relation->kind == TABLE_PARTITIONED || relation->parent || relation->storage_count > 1;
    *set = (struct trigger_set){
        .relation = relation, .per_row = in_family || replicated, .function = "capture_"};
    trigger_body_write(&set->body,
                       &(struct trigger_shape){key_owner(relation), listed, set->per_row});
    write_digest(set->function + strlen(set->function), buf_str(&set->body));
}

void trigger_set_fini(struct trigger_set *set)
{
    buf_fini(&set->body);
}

bool trigger_set_is_installed(const struct trigger_set *set, const char *installed)
{
    struct buf expected = {0};
    for (const struct trigger_kind *kind = kinds_of(set); kind->name; kind++)
        buf_printf(&expected, "%d %s ", kind->type, set->function);
    bool same = strcmp(buf_str(&expected), installed) == 0;
    buf_fini(&expected);
    return same;
}

/*
 * Creating a partition copies the row trigger, and for that its owner needs EXECUTE. Nobody else
 * may attach a function that reads transition tables: a view of their own could stand in for one.
 */
void trigger_set_add_function_sql(struct buf *sql, const struct trigger_set *set)
{
    bool portable = key_spelling_depends_on_settings(key_owner(set->relation));
    buf_printf(sql,
               "CREATE OR REPLACE FUNCTION rowcast.%s() RETURNS trigger\n"
               "LANGUAGE plpgsql SECURITY DEFINER\n"
               "%sAS $%s$%s$%s$;\n",
               set->function, portable ? PORTABLE_OUTPUT_SETTINGS("\n") : "", set->function,
               buf_str(&set->body), set->function);
    buf_printf(sql,
               set->per_row ? "GRANT EXECUTE ON FUNCTION rowcast.%s() TO PUBLIC;\n"
                            : "CALL rowcast.make_function_private('rowcast.%s');\n",
               set->function);
}

/* Attaching a partition fails if it has a trigger named like its new parent's row trigger. */
static void add_name(struct buf *names, const struct trigger_set *set,
                     const struct trigger_kind *kind)
{
    char digest[DIGEST_DIGITS + 1];
    write_digest(digest, set->relation->sql_name);
    buf_printf(names, "rowcast_live_%s", kind->name);
    if (kind == row_kinds)
        buf_printf(names, "_%.8s", digest);
    buf_add_char(names, ' ');
}

static size_t add_drops(struct buf *sql, const char *relation_sql, const char *existing,
                        const struct buf *kept)
{
    size_t dropped = 0;
    for (const char *space; (space = strchr(existing, ' ')); existing = space + 1) {
        int len = (int)(space - existing) + 1;
        if (memmem(buf_str(kept), kept->len, existing, (size_t)len))
            continue;
        buf_printf(sql, "DROP TRIGGER IF EXISTS %.*sON %s;\n", len, existing, relation_sql);
        dropped++;
    }
    return dropped;
}

size_t triggers_add_drop_sql(struct buf *sql, const char *relation_sql, const char *existing)
{
    return add_drops(sql, relation_sql, existing, &(struct buf){0});
}

/* Replacing a trigger, unlike dropping it, does not wait for readers. */
void trigger_set_add_install_sql(struct buf *sql, const struct trigger_set *set,
                                 const char *existing)
{
    const char *relation = set->relation->sql_name;
    struct buf names = {0};
    for (const struct trigger_kind *kind = kinds_of(set); kind->name; kind++) {
        size_t at = names.len;
        add_name(&names, set, kind);
        buf_printf(sql,
                   "CREATE OR REPLACE TRIGGER %sAFTER %s ON %s\n"
                   "    %s EXECUTE FUNCTION rowcast.%s();\n"
                   "ALTER TABLE %s ENABLE ALWAYS TRIGGER %s;\n",
                   names.data + at, kind->events, relation, kind->firing, set->function, relation,
                   names.data + at);
    }
    add_drops(sql, relation, existing, &names);
    buf_fini(&names);
}
