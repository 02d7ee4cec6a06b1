#include "realtime/route/postings.h"

#include "base/hash.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { HASHES = 300, COPIES = 3, POSTINGS = HASHES * COPIES };

static uint64_t hash_of(size_t posting)
{
    size_t which = posting % HASHES;
    return hash_bytes(&which, sizeof which);
}

/* Checks that exactly those from `start` to `end` are found, each under its own hash. */
static void assert_holds(const struct postings *postings, const struct posting *all, size_t start,
                         size_t end)
{
    size_t found = 0;
    for (size_t i = 0; i < HASHES; i++) {
        POSTINGS_EACH (posting, postings, hash_of(i)) {
            assert_in_range(posting - all, start, end - 1);
            assert_int_equal((posting - all) % HASHES, i);
            found++;
        }
    }
    assert_int_equal(found, end - start);
}

static void each_is_found_at_every_size(void **state)
{
    (void)state;
    struct postings postings = {0};
    struct posting all[POSTINGS];
    for (size_t i = 0; i < POSTINGS; i++) {
        all[i] = (struct posting){.hash = hash_of(i)};
        postings_add(&postings, &all[i]);
        assert_holds(&postings, all, 0, i + 1);
    }
    for (size_t i = 0; i < POSTINGS; i++) {
        postings_remove(&postings, &all[i]);
        assert_holds(&postings, all, i + 1, POSTINGS);
    }
    assert_null(postings.slots.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_is_found_at_every_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
