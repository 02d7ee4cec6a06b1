#include "realtime/diff/diff.h"

#include "query/refusal.h"
#include "realtime/diff/patch.h"

#include <assert.h>

enum { COMPRESSION_EFFORT = 16, RESUME_EFFORT = 2 };

/*
 * A resume by rows hashes the whole result, and its answer can be nearly as large, while the view's
 * other subscribers wait. Once a diff has spent either of these, the rest share the whole rows.
 */
enum { MAX_HASHED_BYTES = 256 * 1024 * 1024, MAX_OWN_ANSWER_BYTES = 8 * 1024 * 1024 };
enum { HASHED_BYTES_PER_ROW = 256 }; /* what starting and finishing a digest costs */

void diff_add_newcomer(struct diff *diff, struct update_options *options)
{
    assert(diff->is_full_read);
    diff->has_newcomers = true;
    diff->wants_columns |= options->columns;
    if (!options->resume) {
        diff->rows.wanted[options->compress] = true;
        return;
    }
    options->answer_at = (uint32_t)diff->answers.count;
    VEC_PUSH(&diff->answers,
             (struct resume_answer){resume_ref(options->resume), .compress = options->compress});
}

void diff_add_subscriber(struct diff *diff, const struct update_options *options)
{
    diff->wants_columns |= options->columns;
    diff->patches[options->columns].wanted[options->compress] = true;
}

size_t diff_effort(const struct diff *diff)
{
    bool compresses = diff->rows.wanted[true] || diff->patches[false].wanted[true] ||
                      diff->patches[true].wanted[true];
    size_t effort = 1;
    for (size_t i = 0; i < diff->answers.count; i++) {
        compresses |= diff->answers.items[i].compress;
        effort += RESUME_EFFORT;
    }
    return compresses ? effort + COMPRESSION_EFFORT : effort;
}

static bool is_wanted(const struct update_forms *forms)
{
    return forms->wanted[false] || forms->wanted[true];
}

/* Takes `plain`, which may be NULL. A keyed read's diff is always encoded on the loop. */
static void set_forms(const struct diff *diff, struct update_forms *forms, struct update *plain)
{
    if (plain && forms->wanted[true])
        forms->updates[true] = update_compress(plain, !diff->is_full_read);
    if (forms->wanted[false])
        forms->updates[false] = plain;
    else
        update_unref(plain);
}

/* Whether the digests of the client's rows would be much less than the rows, and may be sent. */
static bool is_worth_asking(const struct resume *resume, size_t json_bytes,
                            const struct settings *settings)
{
    size_t digest_bytes = resume->count * ROW_DIGEST_CHARS;
    return digest_bytes < json_bytes / 2 && digest_bytes < (size_t)settings->max_message_bytes / 2;
}

static struct update *resume_by_rows(const struct diff *diff, const struct resume_answer *answer,
                                     size_t *answer_bytes)
{
    struct update *plain = patch_encode_resumed(answer->resume, &diff->draft);
    *answer_bytes += plain ? plain->members.len : 0;
    if (!plain || !answer->compress)
        return plain;
    struct update *compressed = update_compress(plain, false);
    update_unref(plain);
    return compressed;
}

static void answer_resumes(struct diff *diff, size_t json_bytes, const struct settings *settings)
{
    char digest[RESULT_DIGEST_CHARS];
    resume_digest_result(&diff->draft, digest);

    /* After a restart, most subscribers of a shared view hold the same rows. */
    const struct resume_answer *last = NULL;
    size_t hashed_bytes = 0, answer_bytes = 0;
    VEC_EACH (answer, &diff->answers) {
        const struct resume *resume = answer->resume;
        if (memcmp(resume->digest, digest, sizeof digest) == 0) {
            answer->update = update_new(UPDATE_RESUMED);
        } else if (!resume->has_rows) {
            if (is_worth_asking(resume, json_bytes, settings))
                answer->update = update_new(UPDATE_DIFFERS);
        } else if (last && last->compress == answer->compress &&
                   resume_equals(last->resume, resume)) {
            answer->update = last->update ? update_ref(last->update) : NULL;
        } else if (hashed_bytes < MAX_HASHED_BYTES && answer_bytes < MAX_OWN_ANSWER_BYTES) {
            answer->update = resume_by_rows(diff, answer, &answer_bytes);
            hashed_bytes += json_bytes + diff->draft.count * HASHED_BYTES_PER_ROW;
            last = answer;
        }
        diff->rows.wanted[answer->compress] |= !answer->update;
    }
}

bool diff_encode(struct diff *diff, const struct result *result, const struct settings *settings,
                 struct error *err)
{
    struct draft *draft = &diff->draft;
    size_t json_bytes = draft_json_bytes(draft);
    if (draft->count > (size_t)settings->max_rows)
        return refusal_too_many_rows(settings, err);
    if (json_bytes > (size_t)settings->max_result_bytes)
        return refusal_too_large(settings, err);

    if (diff->wants_columns)
        draft_digest_columns(draft);
    if (diff->answers.count)
        answer_resumes(diff, json_bytes, settings);
    if (is_wanted(&diff->rows))
        set_forms(diff, &diff->rows, patch_encode_rows(draft));
    for (int by_columns = 0; by_columns < 2; by_columns++)
        if (is_wanted(&diff->patches[by_columns]))
            set_forms(diff, &diff->patches[by_columns], patch_encode(result, draft, by_columns));

    result_prepare(draft);
    return true;
}

struct update *diff_first_update(const struct diff *diff, const struct update_options *options)
{
    size_t at = options->answer_at;
    bool was_added = at < diff->answers.count && diff->answers.items[at].resume == options->resume;
    if (was_added && diff->answers.items[at].update)
        return diff->answers.items[at].update;
    return diff->rows.updates[options->compress];
}

struct update *diff_patch(const struct diff *diff, const struct update_options *options)
{
    const struct update_forms *forms = &diff->patches[options->columns];
    assert(forms->wanted[options->compress]);
    return forms->updates[options->compress];
}

static void forms_fini(struct update_forms *forms)
{
    update_unref(forms->updates[false]);
    update_unref(forms->updates[true]);
}

void diff_fini(struct diff *diff)
{
    draft_fini(&diff->draft);
    forms_fini(&diff->rows);
    forms_fini(&diff->patches[false]);
    forms_fini(&diff->patches[true]);
    VEC_EACH (answer, &diff->answers) {
        resume_unref(answer->resume);
        update_unref(answer->update);
    }
    VEC_FINI(&diff->answers);
}
