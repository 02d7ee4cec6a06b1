#include "cdc/horizon.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static bool covers(const struct horizon *horizon, const char *text)
{
    struct snapshot snapshot = {0};
    snapshot_parse(&snapshot, text);
    bool is_covered = horizon_covers(horizon, &snapshot);
    snapshot_fini(&snapshot);
    return is_covered;
}

static struct horizon horizon_at(const char *text)
{
    struct horizon horizon = {0};
    snapshot_parse(&horizon.complete, text);
    return horizon;
}

static void a_transaction_counts_once_a_later_read_is_answered(void **state)
{
    (void)state;
    struct horizon horizon = horizon_at("10:10:");
    assert_true(covers(&horizon, "10:10:"));

    horizon_hear(&horizon, 10);
    horizon_begin_check(&horizon);
    horizon_hear(&horizon, 11);
    assert_false(covers(&horizon, "11:11:"));

    horizon_end_check(&horizon, &(struct snapshot){.xmin = 12, .xmax = 12});
    assert_true(covers(&horizon, "11:11:"));
    assert_false(covers(&horizon, "12:12:"));
    assert_true(horizon_wants_check(&horizon));
    horizon_fini(&horizon);
}

static void a_notification_that_names_an_open_transaction_proves_nothing(void **state)
{
    (void)state;
    struct horizon horizon = horizon_at("10:10:");
    horizon_hear(&horizon, 10);
    horizon_begin_check(&horizon);
    horizon_end_check(&horizon, &horizon.complete);

    assert_false(covers(&horizon, "11:11:"));
    horizon_fini(&horizon);
}

static void a_silent_transaction_counts_only_while_it_runs(void **state)
{
    (void)state;
    struct horizon horizon = horizon_at("7:10:7");
    horizon_dismiss(&horizon, 11);

    assert_true(covers(&horizon, "7:12:7,10"));
    assert_false(covers(&horizon, "7:12:7"));
    assert_false(covers(&horizon, "10:12:10"));
    assert_false(covers(&(struct horizon){0}, "3:3:"));
    horizon_fini(&horizon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transaction_counts_once_a_later_read_is_answered),
        cmocka_unit_test(a_notification_that_names_an_open_transaction_proves_nothing),
        cmocka_unit_test(a_silent_transaction_counts_only_while_it_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
