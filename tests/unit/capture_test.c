/* The parts of capture that need no database. */
#include "base/metrics.h"
#include "cdc/backlog.h"
#include "db/replication.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct fixture {
    struct backlog backlog;
    int wakes;
    struct buf taken;
};

static void count_wake(void *context, Oid table)
{
    (void)table;
    ((struct fixture *)context)->wakes++;
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = mem_alloc(sizeof *fixture);
    fixture->backlog = (struct backlog){.wake = count_wake, .context = fixture};
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    backlog_fini(&fixture->backlog);
    buf_fini(&fixture->taken);
    free(fixture);
    return 0;
}

static void add(struct fixture *fixture, enum origin origin, Oid table, uint64_t xid,
                const char *key)
{
    struct key_list keys = {0};
    buf_add_str(&keys.text, key);
    key_list_end_key(&keys);
    backlog_add(&fixture->backlog, origin, table, CHANGE_UPDATE, xid, &keys);
    buf_fini(&keys.text);
}

/* Gives "table:first key " for each change, with * for everything. */
static const char *finish_cut(struct fixture *fixture, const char *snapshot)
{
    buf_truncate(&fixture->taken, 0);
    for (struct change *change = backlog_take(&fixture->backlog, snapshot), *next; change;
         change = next) {
        buf_printf(&fixture->taken, "%u:%.8s ", change->table,
                   change->kind == CHANGE_EVERYTHING ? "*" : change->keys);
        next = change->next;
        free(change);
    }
    backlog_end_cut(&fixture->backlog);
    return buf_str(&fixture->taken);
}

static const char *cut(struct fixture *fixture, const char *snapshot)
{
    backlog_begin_cut(&fixture->backlog);
    return finish_cut(fixture, snapshot);
}

static void cut_takes_what_its_snapshot_sees(void **state)
{
    struct fixture *fixture = *state;
    backlog_begin_cut(&fixture->backlog);
    add(fixture, FROM_ANNOUNCEMENT, 1, 11, "seen");
    add(fixture, FROM_ANNOUNCEMENT, 1, 12, "running");
    add(fixture, FROM_ANNOUNCEMENT, 1, UINT64_MAX, "forged");
    backlog_invalidate(&fixture->backlog, 2);
    assert_int_equal(fixture->wakes, 0);
    assert_string_equal(finish_cut(fixture, "10:20:10,12"), "1:seen 2:* ");
    assert_int_equal(fixture->wakes, 1);
    assert_string_equal(cut(fixture, "20:20:"), "1:running 1:forged 2:* ");
    assert_int_equal(fixture->backlog.bytes, 0);
}

static void wal_commit_waits_until_it_is_visible(void **state)
{
    struct fixture *fixture = *state;
    struct snapshot snapshot = {0};
    add(fixture, FROM_WAL, 1, 12, "late");
    assert_string_equal(cut(fixture, "12:20:12"), "");
    snapshot_parse(&snapshot, "12:21:12");
    assert_true(backlog_settle(&fixture->backlog, &snapshot));
    assert_int_equal(fixture->wakes, 1);
    snapshot_parse(&snapshot, "21:21:");
    assert_false(backlog_settle(&fixture->backlog, &snapshot));
    assert_int_equal(fixture->wakes, 2);
    assert_string_equal(cut(fixture, "21:21:"), "1:late ");
    snapshot_fini(&snapshot);
}

static void cut_that_did_not_wait_covers_what_comes_late(void **state)
{
    struct fixture *fixture = *state;
    backlog_begin_cut(&fixture->backlog);
    backlog_invalidate_this_cut(&fixture->backlog);
    assert_string_equal(finish_cut(fixture, "20:20:"), "0:* ");
    add(fixture, FROM_WAL, 1, 12, "covered");
    backlog_forget_last_cut(&fixture->backlog);
    add(fixture, FROM_WAL, 1, 12, "reused");
    assert_string_equal(cut(fixture, "13:13:"), "1:reused ");
}

static void echo_matches_transaction_table_and_key(void **state)
{
    struct fixture *fixture = *state;
    int64_t echoes = metric_get(METRIC_ECHOES);
    add(fixture, FROM_API, 1, 11, "a");
    add(fixture, FROM_API, 1, 11, "unheard");
    add(fixture, FROM_ANNOUNCEMENT, 1, 11, "a");
    add(fixture, FROM_ANNOUNCEMENT, 2, 11, "a");
    add(fixture, FROM_ANNOUNCEMENT, 1, 12, "a");
    assert_string_equal(cut(fixture, "20:20:"), "1:a 2:a 1:a 1:unheard ");
    add(fixture, FROM_API, 1, 12, "a");
    assert_string_equal(cut(fixture, "20:20:"), "");
    assert_int_equal(metric_get(METRIC_ECHOES), echoes + 2);
}

static void flood_costs_only_its_table_its_keys(void **state)
{
    struct fixture *fixture = *state;
    enum { KEY_BYTES = 1 << 20 };
    char *key = memset(mem_alloc(KEY_BYTES + 1), 'k', KEY_BYTES);
    add(fixture, FROM_ANNOUNCEMENT, 1, 11, "kept");
    add(fixture, FROM_WAL, 2, 30, "unseen");
    for (int i = 0; i < MAX_BACKLOG_BYTES / KEY_BYTES; i++)
        add(fixture, FROM_ANNOUNCEMENT, 2, 12, key);
    free(key);
    assert_true(fixture->backlog.bytes < KEY_BYTES);
    assert_string_equal(cut(fixture, "20:20:"), "1:kept 2:* ");
    assert_string_equal(cut(fixture, "31:31:"), "2:* ");
}

static void announcement_keeps_any_key(void **state)
{
    (void)state;
    static const char expected[] = "a\n\t\\n\0\0z";
    struct buf payload = {0};
    struct key_list keys = {0};
    struct announcement announcement;
    announcement_begin(&payload, 7, 1ULL << 40, CHANGE_DELETE);
    for (const char *key = expected; key < expected + sizeof expected; key += strlen(key) + 1)
        assert_true(announcement_add_key(&payload, key));
    buf_add_str(&payload, "\tlinked\tids");
    assert_true(announcement_parse(&announcement, payload.data));
    assert_int_equal(announcement.transaction, 1ULL << 40);
    assert_int_equal(announcement.kind, CHANGE_DELETE);
    announcement_read_keys(&announcement, &keys);
    assert_int_equal(keys.count, 3);
    assert_memory_equal(keys.text.data, expected, sizeof expected);
    buf_fini(&payload);
    buf_fini(&keys.text);
}

static void announcement_not_understood_means_everything(void **state)
{
    (void)state;
    static const char *const payloads[] = {"2 7 5 INSERT\n1", "1 7", "1 7 5 MERGE\n1",
                                           "1 7 5 INSERT", "1 7 5 SPILLED twice"};
    struct announcement announcement;
    for (size_t i = 0; i < COUNT_OF(payloads); i++) {
        assert_true(announcement_parse(&announcement, payloads[i]));
        assert_int_equal(announcement.relation, 7);
        assert_int_equal(announcement.kind, CHANGE_EVERYTHING);
        assert_false(announcement.spilled);
    }
    assert_false(announcement_parse(&announcement, "1 4294967296 5 ALL"));
    assert_false(announcement_parse(&announcement, "hello"));
}

static void positions_and_transaction_ids_widen(void **state)
{
    (void)state;
    uint64_t lsn;
    assert_true(lsn_parse("1A/FF", &lsn));
    assert_int_equal(lsn, 0x1A000000FF);
    assert_false(lsn_parse("1A/", &lsn));
    assert_false(lsn_parse("0/123456789", &lsn));
    assert_int_equal(xid_widen(5, 0x1FFFFFFF0), 0x200000005);
    assert_int_equal(xid_widen(0xFFFFFFF0, 0x200000005), 0x1FFFFFFF0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(cut_takes_what_its_snapshot_sees, set_up, tear_down),
        cmocka_unit_test_setup_teardown(wal_commit_waits_until_it_is_visible, set_up, tear_down),
        cmocka_unit_test_setup_teardown(cut_that_did_not_wait_covers_what_comes_late, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(echo_matches_transaction_table_and_key, set_up, tear_down),
        cmocka_unit_test_setup_teardown(flood_costs_only_its_table_its_keys, set_up, tear_down),
        cmocka_unit_test(announcement_keeps_any_key),
        cmocka_unit_test(announcement_not_understood_means_everything),
        cmocka_unit_test(positions_and_transaction_ids_widen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
