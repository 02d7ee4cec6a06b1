/*
 * What a client says it holds when it subscribes, and how that compares with a full read.
 *
 * The server keeps nothing for this. Digests are SHA-256 over the keys and texts that the client
 * was sent (docs/protocol.md), so every instance gets the same ones from the same rows. They are
 * only compared with rows that were just read under the client's own identity, and none is ever
 * sent, so a forged one can show nothing. At worst its sender keeps a wrong row.
 *
 * A row's digest is short, so it is salted with the result's. Otherwise a writer could search for
 * two versions of a row that collide, and leave the first on screens that were offline.
 */
#pragma once

#include "realtime/diff/result.h"

enum { RESULT_DIGEST_CHARS = 24, ROW_DIGEST_CHARS = 12 };

/* It never changes, so another thread may read it while the loop holds a reference. */
struct resume {
    int refs;
    char digest[RESULT_DIGEST_CHARS];
    size_t count;  /* of the client's rows */
    bool has_rows; /* whether their digests follow */
    char rows[];
};

/* `rows` is NULL, or `count` digests. */
struct resume *resume_new(const char *digest, size_t count, const char *rows);
struct resume *resume_ref(struct resume *resume);
void resume_unref(struct resume *resume); /* accepts NULL */

size_t resume_bytes(const struct resume *resume); /* accepts NULL */
bool resume_equals(const struct resume *a, const struct resume *b);

/* Both need a draft of a full read. */
void resume_digest_result(const struct draft *draft, char digest[RESULT_DIGEST_CHARS]);

/* For each row of the draft: where the client holds it, or NOT_HELD. The caller frees the array. */
size_t *resume_find_rows(const struct resume *resume, const struct draft *draft);

#define NOT_HELD SIZE_MAX
