#include "realtime/changeset.h"

#include "base/metrics.h"
#include "realtime/result.h"
#include "realtime/tap.h"

/* Past this, reading every view again is cheaper than finding out which ones are concerned. */
enum { KEYS_WORTH_ROUTING = 5000, MORE_KEYS_PER_VIEW = 20 };

struct changed_table *changeset_find(const struct changeset *changeset, Oid table)
{
    struct changed_table *changed;
    HASH_FIND(hh, changeset->tables, &table, sizeof table, changed);
    return changed;
}

struct changed_table *changeset_table(struct changeset *changeset, Oid oid)
{
    struct changed_table *table = changeset_find(changeset, oid);
    if (!table) {
        table = ARENA_NEW(&changeset->arena, struct changed_table, 1);
        table->oid = oid;
        HASH_ADD(hh, changeset->tables, oid, sizeof oid, table);
    }
    return table;
}

struct changed_key *changeset_key(struct changeset *changeset, struct changed_table *table,
                                  const char *text)
{
    size_t len = strlen(text);
    uint64_t hash = key_hash(table->oid, text, len);
    struct changed_key *key;
    HASH_FIND_BYHASHVALUE(hh, table->keys, &hash, sizeof hash, (unsigned)hash, key);
    if (!key) {
        key = ARENA_NEW(&changeset->arena, struct changed_key, 1);
        key->text = arena_strndup(&changeset->arena, text, len);
        key->hash = hash;
        key->round = changeset->round;
        HASH_ADD_BYHASHVALUE(hh, table->keys, hash, sizeof hash, (unsigned)hash, key);
    }
    return key;
}

void changed_table_give_up(struct changed_table *table)
{
    table->everything = true;
    HASH_CLEAR(hh, table->keys);
}

static void add_change(struct changeset *changeset, const struct change *change, size_t most_keys)
{
    struct changed_table *table = changeset_table(changeset, change->table);
    if (change->kind == CHANGE_EVERYTHING ||
        HASH_COUNT(table->keys) + change->key_count > most_keys)
        changed_table_give_up(table);
    if (table->everything)
        return;
    const char *text = change->keys;
    for (size_t i = 0; i < change->key_count; i++, text += strlen(text) + 1) {
        struct changed_key *key = changeset_key(changeset, table, text);
        key->kinds |= 1U << change->kind;
        key->needs_locating = true;
    }
}

struct changeset *changeset_new(const struct hub *hub, uint64_t round, struct change *changes)
{
    struct changeset *changeset = mem_alloc(sizeof *changeset);
    changeset->round = round;
    size_t most_keys = KEYS_WORTH_ROUTING + hub->view_count * MORE_KEYS_PER_VIEW;
    for (struct change *change = changes, *next; change; change = next) {
        next = change->next;
        const struct tap *tap = taps_find(hub->taps, change->table);
        if (change->table == ALL_TABLES)
            changeset->everything = true;
        else if (tap && (change->key_count || change->kind == CHANGE_EVERYTHING))
            add_change(changeset, change, tap->listener_refs ? SIZE_MAX : most_keys);
        if (!changeset->first_heard_us || change->heard_us < changeset->first_heard_us)
            changeset->first_heard_us = change->heard_us;
        metric_add(METRIC_CHANGES,
                   change->kind == CHANGE_EVERYTHING ? 1 : (int64_t)change->key_count);
        free(change);
    }
    return changeset;
}

void changeset_free(struct changeset *changeset)
{
    if (!changeset)
        return;
    for (struct changed_table *table = changeset->tables; table; table = table->hh.next)
        HASH_CLEAR(hh, table->keys);
    HASH_CLEAR(hh, changeset->tables);
    arena_fini(&changeset->arena);
    free(changeset);
}

bool changeset_is_empty(const struct changeset *changeset)
{
    return !changeset->everything && !changeset->tables;
}

size_t changeset_key_count(const struct changeset *changeset)
{
    size_t count = 1;
    for (const struct changed_table *table = changeset->tables; table; table = table->hh.next)
        count += HASH_COUNT(table->keys);
    return count;
}
