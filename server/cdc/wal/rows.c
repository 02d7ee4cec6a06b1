#include "cdc/wal/rows.h"

#include "base/hash.h"
#include "base/quote.h"

enum { MAX_KEY_COLUMNS = 32 }; /* PostgreSQL's limit for an index */

struct wal_relation {
    Oid oid;
    UT_hash_handle hh;
    size_t column_count;
    char identity[]; /* each column's name if it is in the replica identity, and a NUL */
};

/* The key's columns in one row. */
struct key_values {
    struct pgoutput_value parts[MAX_KEY_COLUMNS];
    size_t count;
};

void wal_relations_describe(struct wal_relation **relations,
                            const struct pgoutput_relation *description)
{
    struct buf names = {0};
    struct pgoutput_list columns = description->columns;
    for (struct pgoutput_column column; pgoutput_next_column(&columns, &column);) {
        buf_add_str(&names, column.in_identity ? column.name : "");
        buf_add_char(&names, '\0');
    }
    struct wal_relation *relation = mem_alloc(sizeof *relation + names.len), *old;
    relation->oid = description->oid;
    relation->column_count = description->columns.count;
    memcpy(relation->identity, buf_str(&names), names.len);
    buf_fini(&names);
    HASH_REPLACE(hh, *relations, oid, sizeof relation->oid, relation, old);
    free(old);
}

void wal_relations_clear(struct wal_relation **relations)
{
    HASH_FREE_ALL(*relations);
}

/* Leaves PGOUTPUT_NULL for a part that the tuple or the replica identity lacks. */
static void pick_key(struct key_values *key, const struct table *table,
                     const struct wal_relation *relation, struct pgoutput_list values)
{
    key->count = table->key.count < MAX_KEY_COLUMNS ? table->key.count : MAX_KEY_COLUMNS;
    for (size_t part = 0; part < key->count; part++)
        key->parts[part] = (struct pgoutput_value){.kind = PGOUTPUT_NULL, .text = ""};
    if (values.count != relation->column_count)
        return;
    const char *name = relation->identity;
    for (struct pgoutput_value value; pgoutput_next_value(&values, &value);) {
        for (size_t part = 0; *name && part < key->count; part++)
            if (strcmp(name, table->key.items[part]->name) == 0)
                key->parts[part] = value;
        name += strlen(name) + 1;
    }
}

static bool add_key(struct key_list *list, const struct key_values *key)
{
    for (size_t part = 0; part < key->count; part++)
        if (key->parts[part].kind != PGOUTPUT_TEXT ||
            memchr(key->parts[part].text, '\0', key->parts[part].len))
            return false;
    if (key->count == 1) {
        buf_add(&list->text, key->parts[0].text, key->parts[0].len);
    } else {
        for (size_t part = 0; part < key->count; part++) {
            buf_add_char(&list->text, part ? ',' : '[');
            quote_json(&list->text, key->parts[part].text, key->parts[part].len);
        }
        buf_add_char(&list->text, ']');
    }
    key_list_end_key(list);
    return true;
}

/* A part that is TOASTed and untouched is left out of the new row, and sent with the old. */
static bool key_changed(const struct key_values *old, struct key_values *new)
{
    bool changed = false;
    for (size_t part = 0; part < new->count; part++) {
        const struct pgoutput_value *before = &old->parts[part];
        struct pgoutput_value *after = &new->parts[part];
        if (after->kind == PGOUTPUT_UNCHANGED)
            *after = *before;
        changed |= after->kind != PGOUTPUT_TEXT || after->len != before->len ||
                   memcmp(after->text, before->text, after->len) != 0;
    }
    return changed;
}

/* An update that carries no old row has left the replica identity, and so the key, as it was. */
bool wal_row_add_keys(struct key_list *keys, struct wal_relation *relations,
                      const struct table *table, const struct pgoutput_message *message)
{
    const struct pgoutput_change *change = &message->change;
    bool deletes = message->kind == PGOUTPUT_DELETE;
    struct wal_relation *relation;
    HASH_FIND(hh, relations, &change->relation, sizeof change->relation, relation);
    if (!relation || table->key.count == 0)
        return false;
    struct key_values old, new;
    pick_key(&new, table, relation, change->new_values);
    if (!deletes && change->old == PGOUTPUT_OLD_NONE)
        return add_key(keys, &new);
    pick_key(&old, table, relation, change->old_values);
    return add_key(keys, &old) && (deletes || !key_changed(&old, &new) || add_key(keys, &new));
}
