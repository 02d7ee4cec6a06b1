#include "cdc/api_writes.h"

#include "cdc/table_key.h"

struct announcer {
    struct db_conn *conn;
    const struct catalog *catalog;
    uint64_t transaction;
    struct buf payload;
    VEC(const struct table *) reached;
};

static void send_payload(struct announcer *announcer)
{
    struct db_statement notify = {.sql = "select pg_catalog.pg_notify('" CHANNEL_API "', $1)",
                                  .param_count = 1,
                                  .params = (const char *[]){announcer->payload.data}};
    db_send(announcer->conn, &notify, NULL, NULL);
}

static void announce_everything(struct announcer *announcer, Oid relation)
{
    announcement_begin(&announcer->payload, relation, announcer->transaction, CHANGE_EVERYTHING);
    send_payload(announcer);
}

/* A function may have written to any table. */
static Oid relation_of(const struct api_write *write)
{
    return write->table->function ? ALL_TABLES : table_partition_root(write->table)->oid;
}

static bool has_keys(const struct api_write *write)
{
    return write->kind != CHANGE_EVERYTHING && write->key_count <= MAX_LISTED_ROWS;
}

/* False if some key is too long for any payload. */
static bool announce_keys(struct announcer *announcer, Oid relation, const struct api_write *write)
{
    for (size_t next = 0; next < write->key_count;) {
        size_t first = next;
        announcement_begin(&announcer->payload, relation, write->transaction, write->kind);
        while (next < write->key_count &&
               announcement_add_key(&announcer->payload, write->keys[next]))
            next++;
        if (next == first)
            return false;
        send_payload(announcer);
    }
    return true;
}

static void reach(struct announcer *announcer, const struct table *table)
{
    VEC_EACH (reached, &announcer->reached)
        if (*reached == table)
            return;
    VEC_PUSH(&announcer->reached, table);
}

static void reach_dependants(struct announcer *announcer, const struct table *table)
{
    for (size_t i = 0; i < table->foreign_key_count; i++)
        if (table->foreign_keys[i]->to == table && table->foreign_keys[i]->cascades)
            reach(announcer, table->foreign_keys[i]->from);
    for (size_t i = 0; table->kind == TABLE_PLAIN && i < table->storage_count; i++) {
        const struct table *child = catalog_find_oid(announcer->catalog, table->storage[i]);
        if (child && child != table)
            reach(announcer, child);
    }
}

/* Cascades reach known tables. The application's triggers, and writes to a view, may reach any. */
static void announce_side_effects(struct announcer *announcer, const struct api_write *write)
{
    bool unbounded = write->table->has_app_triggers || write->table->kind == TABLE_VIEW;
    if (write->kind != CHANGE_INSERT)
        reach_dependants(announcer, write->table);
    for (size_t i = 0; i < announcer->reached.count; i++) {
        unbounded |= announcer->reached.items[i]->has_app_triggers;
        reach_dependants(announcer, announcer->reached.items[i]);
    }
    if (unbounded)
        announce_everything(announcer, ALL_TABLES);
    else
        VEC_EACH (table, &announcer->reached)
            announce_everything(announcer, table_partition_root(*table)->oid);
}

void api_write_announce(const struct api_write *write, const struct catalog *catalog,
                        struct db_conn *conn)
{
    struct announcer announcer = {
        .conn = conn, .catalog = catalog, .transaction = write->transaction};
    Oid relation = relation_of(write);
    if (!has_keys(write) || !key_may_be_public(write->table) ||
        !announce_keys(&announcer, relation, write))
        announce_everything(&announcer, relation);
    announce_side_effects(&announcer, write);
    buf_fini(&announcer.payload);
    VEC_FINI(&announcer.reached);
}

void api_write_report(const struct api_write *write, const struct coverage *coverage,
                      struct backlog *backlog)
{
    Oid relation = relation_of(write);
    if (!has_keys(write) || write->key_count == 0) {
        backlog->wake(backlog->context, relation);
        return;
    }

    struct key_list keys = {0};
    for (size_t i = 0; i < write->key_count; i++) {
        buf_add_str(&keys.text, write->keys[i]);
        key_list_end_key(&keys);
    }
    coverage_report(coverage, backlog, FROM_API, relation, write->kind, write->transaction, &keys);
    buf_fini(&keys.text);
}
