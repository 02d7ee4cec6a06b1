#include "realtime/diff/resume.h"

#include <assert.h>
#include <openssl/evp.h>

struct resume *resume_new(const char *digest, size_t count, const char *rows)
{
    size_t rows_len = rows ? count * ROW_DIGEST_CHARS : 0;
    struct resume *resume = mem_alloc(sizeof *resume + rows_len);
    *resume = (struct resume){.refs = 1, .count = count, .has_rows = rows != NULL};
    memcpy(resume->digest, digest, RESULT_DIGEST_CHARS);
    if (rows)
        memcpy(resume->rows, rows, rows_len);
    return resume;
}

struct resume *resume_ref(struct resume *resume)
{
    resume->refs++;
    return resume;
}

void resume_unref(struct resume *resume)
{
    if (resume && --resume->refs == 0)
        free(resume);
}

static size_t rows_len(const struct resume *resume)
{
    return resume->has_rows ? resume->count * ROW_DIGEST_CHARS : 0;
}

size_t resume_bytes(const struct resume *resume)
{
    return resume ? sizeof *resume + rows_len(resume) : 0;
}

bool resume_equals(const struct resume *a, const struct resume *b)
{
    return a->count == b->count && a->has_rows == b->has_rows &&
           memcmp(a->digest, b->digest, RESULT_DIGEST_CHARS) == 0 &&
           memcmp(a->rows, b->rows, rows_len(a)) == 0;
}

/* OpenSSL fails here only for want of memory. */
static void require(int succeeded)
{
    if (!succeeded)
        abort();
}

static EVP_MD_CTX *hasher_new(void)
{
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    require(hasher && EVP_DigestInit_ex2(hasher, EVP_sha256(), NULL));
    return hasher;
}

/* Neither a key nor JSON can hold a NUL, so one ends each. */
static void hasher_add_row(EVP_MD_CTX *hasher, const struct draft_row *row)
{
    assert(row->json && !row->key[row->key_len] && !row->json[row->json_len]);
    require(EVP_DigestUpdate(hasher, row->key, row->key_len + 1) &&
            EVP_DigestUpdate(hasher, row->json, row->json_len + 1));
}

/* Gives the start of the digest in base64, and readies the hasher for the next. */
static void hasher_finish(EVP_MD_CTX *hasher, char *digest, size_t chars)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned char text[RESULT_DIGEST_CHARS + 1];
    require(EVP_DigestFinal_ex(hasher, bytes, NULL) && EVP_DigestInit_ex2(hasher, NULL, NULL));
    EVP_EncodeBlock(text, bytes, (int)(chars / 4 * 3));
    memcpy(digest, text, chars);
}

void resume_digest_result(const struct draft *draft, char digest[RESULT_DIGEST_CHARS])
{
    EVP_MD_CTX *hasher = hasher_new();
    for (size_t i = 0; i < draft->count; i++)
        hasher_add_row(hasher, &draft->rows[i]);
    hasher_finish(hasher, digest, RESULT_DIGEST_CHARS);
    EVP_MD_CTX_free(hasher);
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(*(const char *const *)a, *(const char *const *)b, ROW_DIGEST_CHARS);
}

size_t *resume_find_rows(const struct resume *resume, const struct draft *draft)
{
    assert(resume->has_rows && resume->count > 0);
    const char **sorted = (const char **)mem_resize(NULL, resume->count, sizeof *sorted);
    for (size_t at = 0; at < resume->count; at++)
        sorted[at] = resume->rows + at * ROW_DIGEST_CHARS;
    qsort((void *)sorted, resume->count, sizeof *sorted, compare_digests);

    size_t *held_at = mem_resize(NULL, draft->count, sizeof *held_at);
    EVP_MD_CTX *hasher = hasher_new();
    for (size_t i = 0; i < draft->count; i++) {
        char digest[ROW_DIGEST_CHARS];
        require(EVP_DigestUpdate(hasher, resume->digest, RESULT_DIGEST_CHARS));
        hasher_add_row(hasher, &draft->rows[i]);
        hasher_finish(hasher, digest, ROW_DIGEST_CHARS);

        const char *wanted = digest;
        const char *const *found =
            (const char *const *)bsearch((const void *)&wanted, (const void *)sorted, resume->count,
                                         sizeof *sorted, compare_digests);
        held_at[i] = found ? (size_t)(*found - resume->rows) / ROW_DIGEST_CHARS : NOT_HELD;
    }
    EVP_MD_CTX_free(hasher);
    free((void *)sorted);
    return held_at;
}
