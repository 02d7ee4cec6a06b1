#include "realtime/route/postings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

/* Views tell rows apart by hash alone, and real tables have neighbouring oids and short keys. */
static void short_keys_of_neighbouring_tables_do_not_collide(void **state)
{
    (void)state;
    enum { FIRST_OID = 16384, TABLES = 512, KEYS = 1200, COUNT = TABLES * KEYS };
    uint64_t *hashes = mem_resize(NULL, COUNT, sizeof *hashes);
    for (int i = 0; i < COUNT; i++) {
        char key[16];
        int len = snprintf(key, sizeof key, "%d", i % KEYS);
        hashes[i] = key_hash(FIRST_OID + i / KEYS, key, len);
    }

    qsort(hashes, COUNT, sizeof *hashes, compare_hashes);
    int collisions = 0;
    for (int i = 1; i < COUNT; i++)
        collisions += hashes[i] == hashes[i - 1];
    free(hashes);
    assert_int_equal(collisions, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_keys_of_neighbouring_tables_do_not_collide),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
