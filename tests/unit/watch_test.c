#include "cli/watch/result.h"

#include <locale.h>
#include <setjmp.h>

#include <cmocka.h>

static bool apply(struct watched_result *result, const char *message)
{
    return watched_result_apply(result, (struct json_span){message, strlen(message)});
}

static void expect_json(const struct watched_result *result, const char *expected)
{
    struct buf json = {0};
    watched_result_write_json(result, &json);
    assert_string_equal(json.data, expected);
    buf_fini(&json);
}

/* Colours and the spaces that end a line are left out. */
static void expect_table(const struct watched_result *result, size_t columns, size_t lines,
                         const char *expected)
{
    struct buf drawn = {0};
    struct buf plain = {0};
    watched_result_draw(result, columns, lines, &drawn);
    for (const char *at = buf_str(&drawn); *at; at++) {
        while (*at == '\n' && plain.len && plain.data[plain.len - 1] == ' ')
            buf_truncate(&plain, plain.len - 1);
        if (*at == '\033')
            at += strspn(at + 1, "[0123456789") + 1;
        else
            buf_add_char(&plain, *at);
    }
    assert_string_equal(buf_str(&plain), expected);
    buf_fini(&drawn);
    buf_fini(&plain);
}

static void test_patches_keep_rows_as_they_are_written(void **state)
{
    (void)state;
    struct watched_result result = {0};
    assert_true(apply(&result, "{\"type\":\"rows\",\"rows\":[{\"key\":\"1\",\"row\":{\"n\":1.10}},"
                               "{\"key\":\"\\\"\",\"row\":{\"n\":\"]}\\\\\"}},"
                               "{\"key\":\"3\",\"row\":{\"n\":3}}]}"));
    assert_true(apply(&result, "{\"remove\":[\"3\"],\"type\":\"patch\",\"put\":["
                               "{\"key\":\"4\",\"index\":0,\"row\":{\"n\":9007199254740993}},"
                               "{\"key\":\"1\",\"index\":2,\"row\":{\"n\":1.20}}]}"));
    expect_json(&result, "[{\"n\":9007199254740993},{\"n\":\"]}\\\\\"},{\"n\":1.20}]");
    assert_false(apply(&result, "{\"type\":\"patch\",\"put\":[{\"key\":\"5\",\"index\":4}]}"));
    watched_result_fini(&result);
}

static void test_a_table_fits_and_values_cannot_steer_the_terminal(void **state)
{
    (void)state;
    struct watched_result result = {0};
    assert_true(apply(&result,
                      "{\"type\":\"rows\",\"rows\":["
                      "{\"key\":\"1\",\"row\":{\"n\":12.30,\"text\":\"日本語日本語日本語\"}},"
                      "{\"key\":\"2\",\"row\":{\"n\":7,\"text\":\"\\u001b[2J\\n\\u009b\"}},"
                      "{\"key\":\"3\",\"row\":{\"n\":null,\"text\":\"\"}}]}"));
    expect_table(&result, 17, 6,
                 "    n  text\n"
                 "─────  ──────────\n"
                 "12.30  日本語日…\n"
                 "    7  �[2J↵�\n"
                 " null\n");
    expect_table(&result, 8, 4,
                 "    n\n"
                 "─────\n"
                 "12.30\n"
                 "… 2 more rows … more columns: choose with select=");

    assert_true(apply(&result, "{\"type\":\"rows\",\"rows\":[{\"key\":\"1\",\"row\":[1,2]},"
                               "{\"key\":\"2\",\"row\":\"text\"}]}"));
    expect_table(&result, 17, 6, "value\n─────\n[1,2]\ntext\n");
    watched_result_fini(&result);
}

int main(void)
{
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_patches_keep_rows_as_they_are_written),
        cmocka_unit_test(test_a_table_fits_and_values_cannot_steer_the_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
