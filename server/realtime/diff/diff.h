/*
 * The step from a view's result to its next, with the updates that take its subscribers there.
 *
 * Subscribers of one view differ in what they hold and in the forms that they understand. Each is
 * added to the diff first. The diff then encodes and compresses every form that someone wants,
 * once, and all who want that form send the same bytes. Only a resume by rows has an answer of its
 * own.
 *
 * Drafting and encoding change nothing but the diff, so a large one can be made on another thread.
 */
#pragma once

#include "base/settings.h"
#include "base/vec.h"
#include "realtime/diff/resume.h"
#include "realtime/diff/update.h"

/* What a subscriber asked for. Zero is the plain protocol. */
struct update_options {
    struct resume *resume; /* NULL if it holds nothing; a reference */
    uint32_t answer_at;    /* the diffs': where the latest put its resume */
    bool compress, columns;
};

/* An update's plain and compressed forms, by `compress`. */
struct update_forms {
    bool wanted[2];
    struct update *updates[2];
};

struct resume_answer {
    struct resume *resume;
    bool compress;
    struct update *update; /* NULL if it gets the whole result */
};

struct diff {
    uint64_t round; /* whose snapshot the draft shows */
    bool is_full_read;
    struct draft draft;

    bool wants_columns, has_newcomers;
    struct update_forms rows;
    struct update_forms patches[2]; /* by `columns` */
    VEC(struct resume_answer) answers;
};

/* A newcomer has had no update yet. Only a full read can serve it. */
void diff_add_newcomer(struct diff *diff, struct update_options *options);
void diff_add_subscriber(struct diff *diff, const struct update_options *options);

/* How many times the work of a plain diff its encoding will be. */
size_t diff_effort(const struct diff *diff);

/* Fails if the draft is over a limit. */
MUST_CHECK bool diff_encode(struct diff *diff, const struct result *result,
                            const struct settings *settings, struct error *err);

/* NULL if there is nothing to send. */
struct update *diff_first_update(const struct diff *diff, const struct update_options *options);
struct update *diff_patch(const struct diff *diff, const struct update_options *options);

void diff_fini(struct diff *diff);
