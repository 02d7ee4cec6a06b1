#include "feed/apply/memory.h"

#include "base/log.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "db/locks.h"

static bool lock(struct target *target, const char *name, struct error *err)
{
    PGresult *tried = target_query(
        target, "SELECT pg_try_advisory_lock(" LOCK_APPLIERS ", hashtext($1))", PARAMS(name), err);
    bool locked = tried && db_flag(tried, 0, 0);
    if (!db_ok(tried) || locked)
        return locked;
    log_info("another process is applying %s; waiting for it", name);
    return db_ok(target_query(target, "SELECT pg_advisory_lock(" LOCK_APPLIERS ", hashtext($1))",
                              PARAMS(name), err));
}

static bool load(struct subject *subject, struct target *target, uint64_t history,
                 struct error *err)
{
    PGresult *row = target_query(
        target, "SELECT position FROM rowcast.applied WHERE history = $1 AND subject = $2",
        PARAMS(number_text((int64_t)history).text, subject->name), err);
    const char *position = PQntuples(row) ? db_text(row, 0, 0) : NULL;
    bool ok = !position || position_parse(&subject->applied, position, strlen(position), err);
    return db_ok(row) && ok;
}

struct subject *memory_find(struct memory *memory, struct target *target, uint64_t history,
                            const char *name, struct error *err)
{
    struct buf *key = &memory->key;
    buf_truncate(key, 0);
    buf_add(key, &history, sizeof history);
    buf_add_str(key, name);
    struct subject *subject;
    HASH_FIND(hh, memory->subjects, key->data, key->len, subject);
    if (subject)
        return subject;
    const char *kept = arena_copy(&memory->arena, key->data, key->len + 1);
    subject = ARENA_NEW(&memory->arena, struct subject, 1);
    subject->name = kept + sizeof history;
    if (!lock(target, name, err) || !load(subject, target, history, err))
        return NULL;
    HASH_ADD_KEYPTR(hh, memory->subjects, kept, key->len, subject);
    return subject;
}

void memory_touch(struct memory *memory, struct subject *subject)
{
    if (!subject->touched)
        VEC_PUSH(&memory->touched, subject);
    subject->touched = true;
}

bool memory_advance(struct memory *memory, struct target *target, const struct position *position,
                    struct error *err)
{
    buf_truncate(&memory->names, 0);
    buf_add_str(&memory->names, "{}");
    VEC_EACH (subject, &memory->touched) {
        (*subject)->applied = *position;
        quote_array_append(&memory->names, (*subject)->name);
    }
    memory_untouch(memory);
    buf_truncate(&memory->position, 0);
    position_add(&memory->position, position);
    return pipeline_send(
        &target->pipeline,
        "INSERT INTO rowcast.applied SELECT $1::bigint, pg_catalog.unnest($2::text[]), $3::text"
        " ON CONFLICT (history, subject) DO UPDATE SET position = $3",
        PARAMS(number_text((int64_t)position->history).text, memory->names.data,
               memory->position.data),
        ANY_ROWS, err);
}

void memory_untouch(struct memory *memory)
{
    VEC_EACH (subject, &memory->touched)
        (*subject)->touched = false;
    memory->touched.count = 0;
}

PGresult *memory_swap_columns(struct target *target, const struct subject *table,
                              const struct record *schema, struct error *err)
{
    char *columns = mem_strndup(schema->columns.at, schema->columns.len);
    PGresult *previous = target_query(
        target,
        "INSERT INTO rowcast.applied (history, subject, columns) VALUES ($1, $2, $3)"
        " ON CONFLICT (history, subject) DO UPDATE SET columns = $3"
        " RETURNING (SELECT columns FROM rowcast.applied WHERE history = $1 AND subject = $2)",
        PARAMS(number_text((int64_t)schema->position.history).text, table->name, columns), err);
    free(columns);
    return previous;
}

void memory_fini(struct memory *memory)
{
    HASH_CLEAR(hh, memory->subjects);
    VEC_FINI(&memory->touched);
    arena_fini(&memory->arena);
    buf_fini(&memory->key);
    buf_fini(&memory->names);
    buf_fini(&memory->position);
}
