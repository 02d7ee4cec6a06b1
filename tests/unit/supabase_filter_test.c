#include "api/supabase/filter.h"

#include <setjmp.h>

#include <cmocka.h>

static void filters_become_arguments(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" ", ""},
        {"a=eq.1 , b=not.lt.2", "&\"a\"=eq.1&\"b\"=not.lt.2"},
        {"a=eq.", "&\"a\"=eq."},
        {"a=eq.x&limit=1", "&\"a\"=eq.x%26limit%3D1"},
        {"a=eq.f(1,2),b=eq.:)", "&\"a\"=eq.f%281%2C2%29&\"b\"=eq.%3A%29"},
        {"a=eq.\"x,\\\"y\"", "&\"a\"=eq.x%2C%22y"},
        {"a=eq.5\",b=eq.\"half", "&\"a\"=eq.5%22&\"b\"=eq.%22half"},
        {"a=in.()", "&\"a\"=in.()"},
        {"a=in.(p q, \"r,s\",t\\,u,\"\")", "&\"a\"=in.(\"p%20q\",\"r%2Cs\",\"t%2Cu\",\"\")"},
        {"a=like.*%\\*\\\\*", "&\"a\"=like.%5C%2A%25%5C%2A%5C%5C%5C%2A"},
        {"a\"b->c=is.null", "&\"a%5C%22b-%3Ec\"=is.null"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf query = {0};
        struct error err;
        assert_true(filter_translate(&query, cases[i][0], &err));
        assert_string_equal(buf_str(&query), cases[i][1]);
        buf_fini(&query);
    }
}

static void malformed_filters_are_refused(void **state)
{
    (void)state;
    static const char *const filters[] = {"a",       "a=eq",        "=eq.1",
                                          "a=eq.1,", "a=not.",      "a=cs.{}",
                                          "a=in.1",  "a=in.(1,,2)", "a=in.(NULL)"};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        struct buf query = {0};
        struct error err;
        assert_false(filter_translate(&query, filters[i], &err));
        assert_int_equal(err.code, ERR_BAD_QUERY);
        buf_fini(&query);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(filters_become_arguments),
        cmocka_unit_test(malformed_filters_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
