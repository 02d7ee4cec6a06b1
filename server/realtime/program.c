#include "realtime/program.h"

enum { RECHECK_OFTEN_US = 2500000, RECHECK_SELDOM_US = 30000000 };

static struct tap_claim claim_of(const struct program *program)
{
    return (struct tap_claim){program->plan, program->reach, program->storage, program->listens};
}

static struct storage collect_storage(struct plan *plan, const struct reach *reach)
{
    if (reach->watch_count == 1)
        return (struct storage){reach->watches->table->storage,
                                reach->watches->table->storage_count};
    VEC(Oid) oids = {0};
    for (size_t i = 0; i < reach->watch_count; i++)
        for (size_t j = 0; j < reach->watches[i].table->storage_count; j++)
            VEC_PUSH(&oids, reach->watches[i].table->storage[j]);
    struct storage storage = {arena_copy(&plan->arena, oids.items, oids.count * sizeof(Oid)),
                              oids.count};
    VEC_FINI(&oids);
    return storage;
}

static uint64_t meaning_of(const struct plan *plan, const struct reach *reach)
{
    const char *statements[] = {plan->full_sql, reach->terms_sql, reach->login_terms_sql};
    uint64_t meaning = hash_more(reach->signature, &plan->table->oid, sizeof(Oid));
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        if (statements[i])
            meaning = hash_more(meaning, statements[i], strlen(statements[i]));
    return meaning;
}

static struct program *compile(struct hub *hub, int role_index, const char *query, bool listens,
                               struct error *err)
{
    struct plan *plan = plan_compile(hub->catalog, hub->settings, role_index, query,
                                     listens ? PLAN_EVENTS : PLAN_RESULT, err);
    if (!plan)
        return NULL;
    const struct reach *reach = reach_of(plan);
    struct program *program = mem_alloc(sizeof *program);
    *program = (struct program){.query = arena_strdup(&plan->arena, query),
                                .listens = listens,
                                .plan = plan,
                                .reach = reach,
                                .storage = collect_storage(plan, reach),
                                .meaning = meaning_of(plan, reach)};
    program->held_bytes = sizeof *program + sizeof *plan + plan->arena.bytes;
    hub_account(hub, 0, program->held_bytes);
    struct tap_claim claim = claim_of(program);
    hub->past_is_outdated |= taps_claim(&hub->taps, &claim);
    return program;
}

struct program *program_get(struct hub *hub, int role_index, const char *query, bool listens,
                            struct error *err)
{
    uint64_t digest = hash_more((uint64_t)role_index * 2 + listens, query, strlen(query));
    struct program *program;
    HASH_FIND(hh, hub->programs, &digest, sizeof digest, program);
    if (program && program->plan->role_index == role_index && strcmp(program->query, query) == 0)
        return program_ref(program);
    program = compile(hub, role_index, query, listens, err);
    if (!program)
        return NULL;
    program->digest = digest;
    program->is_cached = true;
    HASH_ADD(hh, hub->programs, digest, sizeof digest, program);
    return program_ref(program);
}

struct program *program_ref(struct program *program)
{
    program->refs++;
    return program;
}

void program_unref(struct hub *hub, struct program *program)
{
    if (--program->refs)
        return;
    if (program->is_cached)
        HASH_DEL(hub->programs, program);
    struct tap_claim claim = claim_of(program);
    taps_release(&hub->taps, &claim);
    hub_account(hub, program->held_bytes, 0);
    plan_free(program->plan);
    free(program);
}

void programs_forget(struct hub *hub)
{
    for (struct program *program = hub->programs; program; program = program->hh.next)
        program->is_cached = false;
    HASH_CLEAR(hh, hub->programs);
}

bool program_is_covered(const struct hub *hub, const struct program *program)
{
    for (size_t i = 0; i < program->reach->watch_count; i++)
        if (!capture_covers(hub->capture, program->reach->watches[i].table->oid))
            return false;
    return true;
}

int64_t program_recheck_us(const struct hub *hub, const struct program *program)
{
    if (program->reach->recheck == RECHECK_OFTEN || program->plan->reads_clock ||
        !program_is_covered(hub, program))
        return RECHECK_OFTEN_US;
    return program->reach->recheck == RECHECK_SELDOM ? RECHECK_SELDOM_US : 0;
}
