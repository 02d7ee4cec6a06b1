/* Routing stays in small steps, and ends soon, however many keys meet however many entries. */
#include "realtime/route/router.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

enum { TABLE = 7, MEMBERS = 10000 };

/* A query of the table whose policy is not understood, so that every change concerns it. */
static const struct table table = {.oid = TABLE};
static const struct route always = {.kind = ROUTE_ALWAYS};
static const struct watch watch = {WATCH_ROWS, &table, .route = &always};
static const struct reach reach = {.watches = &watch, .watch_count = 1};
static const struct plan plan = {.keyed_sql = ""};

static struct changeset *changes_of(uint64_t round, int first_key, int count)
{
    struct changeset *changeset = changeset_new(round, NULL);
    for (int i = 0; i < count; i++) {
        char text[16];
        (void)snprintf(text, sizeof text, "%d", first_key + i);
        struct changed_key *key = changeset_key(changeset, changeset_table(changeset, TABLE), text);
        key->kinds = 1U << CHANGE_UPDATE;
        key->needs_locating = true;
        key->images[BEFORE].presence = ROW_ABSENT;
    }
    return changeset;
}

static void add_entry(struct router *router, struct route_entry *entry, uint64_t missed_after)
{
    *entry = (struct route_entry){&plan, &reach, .max_keys = 1000};
    router_add(router, entry);
    router_set_terms(router, entry, &(struct term_reading){0});
    route_entry_open(entry, missed_after);
}

static void a_large_write_for_many_members_becomes_full_reads(void **state)
{
    (void)state;
    static struct route_entry entries[MEMBERS];
    struct router router = {0};
    for (int i = 0; i < MEMBERS; i++)
        add_entry(&router, &entries[i], MISSED_NOTHING);
    struct changeset *changeset = changes_of(1, 0, 200000);

    /* No step goes through the members more than once, and far fewer steps than keys are taken. */
    int steps = 0;
    for (router_begin(&router, NULL, changeset); router_is_busy(&router); steps++) {
        size_t looks = router.looks;
        router_route_some(&router);
        assert_in_range(router.looks - looks, 1, MEMBERS + 1);
    }
    assert_in_range(steps, 2, 1000);

    for (int i = 0; i < MEMBERS; i++) {
        assert_int_equal(entries[i].routed, ROUTED_UNKNOWN);
        router_remove(&router, &entries[i]);
    }
    changeset_free(changeset);
}

static void an_entry_gets_the_rounds_that_it_missed_and_no_others(void **state)
{
    (void)state;
    struct router router = {0};
    struct history history = {0};
    struct route_entry entries[4];
    static const uint64_t missed_after[] = {1, 2, MISSED_NOTHING, 1};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        add_entry(&router, &entries[i], missed_after[i]);
    router_close(&router, &entries[3]);
    history_add(&history, changes_of(2, 0, 100));
    history_add(&history, changes_of(3, 100, 10));
    struct changeset *latest = changes_of(4, 200, 1);

    for (router_begin(&router, history_after(&history, 1), latest); router_is_busy(&router);)
        router_route_some(&router);

    static const size_t keys[] = {111, 11, 1, 0};
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        assert_int_equal(entries[i].keys.count, keys[i]);
        router_remove(&router, &entries[i]);
    }
    history_trim(&history, 3);
    assert_null(history.changesets);
    changeset_free(latest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_write_for_many_members_becomes_full_reads),
        cmocka_unit_test(an_entry_gets_the_rounds_that_it_missed_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
