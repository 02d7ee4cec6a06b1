/* Random writes to a small table: a client that applies the patches must hold the true window. */
#include "realtime/diff/diff.h"

#include <endian.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

enum { IDS = 24, RANKS = 9, STEPS = 3000, NO_RANK = -4 };

struct row {
    int id, rank, body;
    bool present;
};

struct world {
    struct row rows[IDS];
    unsigned seed;
    struct table table;
    struct sort_term sort[2];
    struct plan plan;
    struct result result;
    struct postings holders;
    json_t *client; /* entries, as the protocol gives them */
    int reloads;
};

static int random_below(struct world *world, int bound)
{
    return rand_r(&world->seed) % bound; // NOLINT(cert-msc30-c,cert-msc50-cpp)
}

/* rank descending with nulls first, then id */
static int compare_rows(const void *a, const void *b)
{
    const struct row *left = a;
    const struct row *right = b;
    int left_rank = left->rank == NO_RANK ? RANKS : left->rank;
    int right_rank = right->rank == NO_RANK ? RANKS : right->rank;
    return left_rank != right_rank ? right_rank - left_rank : left->id - right->id;
}

static void set_integer(PGresult *rows, int row, int column, int value, bool is_null)
{
    uint32_t binary = htobe32((uint32_t)value);
    PQsetvalue(rows, row, column, is_null ? NULL : (char *)&binary, sizeof binary);
}

/* The rank is not selected, so a row can move without looking different. */
static PGresult *as_result(const struct row *rows, int count)
{
    PGresAttDesc columns[4] = {{.name = "key"}, {.name = "row"}, {.name = "rank"}, {.name = "id"}};
    PGresult *result = PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
    PQsetResultAttrs(result, COUNT_OF(columns), columns);
    for (int i = 0; i < count; i++) {
        char text[32];
        PQsetvalue(result, i, 0, text, snprintf(text, sizeof text, "%d", rows[i].id));
        PQsetvalue(result, i, 1, text, snprintf(text, sizeof text, "%d", rows[i].body));
        set_integer(result, i, 2, rows[i].rank, rows[i].rank == NO_RANK);
        set_integer(result, i, 3, rows[i].id, false);
    }
    return result;
}

static int true_window(const struct world *world, struct row *window)
{
    int count = 0;
    for (int id = 0; id < IDS; id++)
        if (world->rows[id].present)
            window[count++] = world->rows[id];
    qsort(window, (size_t)count, sizeof *window, compare_rows);
    return world->plan.limit >= 0 && count > world->plan.limit ? (int)world->plan.limit : count;
}

static void drop_key(json_t *client, const json_t *key)
{
    for (size_t i = 0; i < json_array_size(client); i++)
        if (json_equal(json_object_get(json_array_get(client, i), "key"), key))
            json_array_remove(client, i);
}

static void apply_patch(json_t *client, const struct update *patch)
{
    struct buf text = {0};
    buf_printf(&text, "{%s}", buf_str(&patch->members));
    json_t *message = json_loads(text.data, 0, NULL);
    assert_true(json_object_size(message) > 0);
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(message, "remove"), i, item)
        drop_key(client, item);
    json_array_foreach (json_object_get(message, "put"), i, item)
        drop_key(client, json_object_get(item, "key"));
    json_array_foreach (json_object_get(message, "put"), i, item) {
        size_t index = (size_t)json_integer_value(json_object_get(item, "index"));
        assert_int_equal(json_array_insert(client, index, item), 0);
    }
    json_decref(message);
    buf_fini(&text);
}

/* Returns how many rows the patch carried. */
static int publish(struct world *world, struct diff *diff)
{
    const struct settings settings = {.max_rows = IDS, .max_result_bytes = INT32_MAX};
    struct error err;
    const struct update_options plain = {0};
    diff_add_subscriber(diff, &plain);
    assert_true(diff_encode(diff, &world->result, &settings, &err));
    const struct update *patch = diff_patch(diff, &plain);
    int puts = 0;
    if (patch) {
        apply_patch(world->client, patch);
        for (const char *at = patch->members.data; (at = strstr(at, "index")); at++)
            puts++;
    }
    result_commit(&world->result, &diff->draft, &world->holders, NULL);
    return puts;
}

static int reload(struct world *world)
{
    struct row window[IDS];
    PGresult *rows = as_result(window, true_window(world, window));
    struct diff diff = {0};
    draft_from_all(&diff.draft, &world->result, &world->plan, rows);
    int puts = publish(world, &diff);
    diff_fini(&diff);
    PQclear(rows);
    world->reloads++;
    return puts;
}

static void write_and_reread(struct world *world)
{
    struct row read[IDS];
    uint64_t asked[IDS];
    int read_count = 0;
    size_t asked_count = 0;
    for (int id = 0; id < IDS; id++) {
        if (random_below(world, IDS / 2))
            continue;
        struct row *row = &world->rows[id];
        *row = (struct row){
            id, random_below(world, 2) ? row->rank : random_below(world, RANKS) + NO_RANK,
            random_below(world, 2), random_below(world, 3) > 0};
        if (row->present)
            read[read_count++] = *row;
        char key[16];
        asked[asked_count++] = key_hash(0, key, (size_t)snprintf(key, sizeof key, "%d", id));
    }
    qsort(asked, asked_count, sizeof *asked, compare_hashes);
    PGresult *rows = as_result(read, read_count);
    struct diff diff = {0};
    enum draft_outcome outcome =
        draft_from_keys(&diff.draft, &world->result, &world->plan, rows, asked, asked_count, NULL);
    if (outcome == DRAFT_MADE)
        publish(world, &diff);
    else if (outcome == DRAFT_NEEDS_ALL)
        reload(world);
    diff_fini(&diff);
    PQclear(rows);
}

static void assert_client_is_right(const struct world *world)
{
    struct row window[IDS];
    int count = true_window(world, window);
    assert_int_equal(json_array_size(world->client), count);
    assert_int_equal(world->holders.count, count);
    for (int i = 0; i < count; i++) {
        const json_t *entry = json_array_get(world->client, (size_t)i);
        assert_int_equal(strtol(json_string_value(json_object_get(entry, "key")), NULL, 10),
                         window[i].id);
        assert_int_equal(json_integer_value(json_object_get(entry, "row")), window[i].body);
    }
}

static void world_init(struct world *world, enum sort_kind rank_kind, long limit)
{
    *world = (struct world){.seed = 1,
                            .sort = {{rank_kind, true, true}, {SORT_SIGNED, false, false}},
                            .client = json_array()};
    world->plan =
        (struct plan){.table = &world->table, .sort = world->sort, .sort_count = 2, .limit = limit};
}

static void world_fini(struct world *world)
{
    result_fini(&world->result, &world->holders);
    json_decref(world->client);
}

/* Returns how often the whole query had to run. */
static int simulate(enum sort_kind rank_kind, long limit)
{
    struct world world;
    world_init(&world, rank_kind, limit);
    for (int step = 0; step < STEPS; step++) {
        write_and_reread(&world);
        assert_client_is_right(&world);
    }
    world_fini(&world);
    return world.reloads;
}

static void keys_alone_keep_an_unlimited_result(void **state)
{
    (void)state;
    assert_int_equal(simulate(SORT_SIGNED, -1), 0);
}

static void windows_refill_when_they_must(void **state)
{
    (void)state;
    assert_int_equal(simulate(SORT_SIGNED, 0), 0);
    for (long limit = 1; limit < IDS; limit += 4)
        assert_in_range(simulate(SORT_SIGNED, limit), 1, STEPS / 2);
}

static void postgresql_places_what_c_cannot(void **state)
{
    (void)state;
    assert_true(simulate(SORT_OPAQUE, -1) > 0);
    assert_true(simulate(SORT_OPAQUE, 7) > 0);
}

static void a_reload_sends_only_the_row_that_moved(void **state)
{
    (void)state;
    struct world world;
    world_init(&world, SORT_SIGNED, -1);
    for (int id = 0; id < IDS; id++)
        world.rows[id] = (struct row){.id = id, .present = true};
    assert_int_equal(reload(&world), IDS);
    assert_int_equal(reload(&world), 0);
    world.rows[IDS - 1].rank = 1;
    assert_int_equal(reload(&world), 1);
    assert_client_is_right(&world);
    world_fini(&world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_alone_keep_an_unlimited_result),
        cmocka_unit_test(windows_refill_when_they_must),
        cmocka_unit_test(postgresql_places_what_c_cannot),
        cmocka_unit_test(a_reload_sends_only_the_row_that_moved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
