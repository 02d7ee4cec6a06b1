#include "base/json_writer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void punctuates_nested_values(void **state)
{
    (void)state;
    struct buf out = {0};
    json_begin_object(&out, NULL);
    json_put_text(&out, "a\"", "ends with {");
    json_begin_array(&out, "list");
    json_put_int(&out, NULL, INT64_MIN);
    json_begin_object(&out, NULL);
    json_end_object(&out);
    json_put_text(&out, NULL, NULL);
    json_end_array(&out);
    json_put_raw(&out, "price", "19.990");
    json_put_bool(&out, "done", false);
    json_end_object(&out);

    assert_string_equal(out.data,
                        "{\"a\\\"\":\"ends with {\",\"list\":[-9223372036854775808,{},null],"
                        "\"price\":19.990,\"done\":false}");
    buf_fini(&out);
}

static void starts_afresh_on_each_line(void **state)
{
    (void)state;
    struct buf out = {0};
    json_put_uint(&out, NULL, 1);
    buf_add_char(&out, '\n');
    json_put_uint(&out, NULL, 2);

    assert_string_equal(out.data, "1\n2");
    buf_fini(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(punctuates_nested_values),
        cmocka_unit_test(starts_afresh_on_each_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
