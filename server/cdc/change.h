/* What capture reports, however it heard of it. */
#pragma once

#include "schema/catalog.h"

/* CAPTURE_API, or *application level*, hears only of writes through the REST API. */
enum capture_mode { CAPTURE_TRIGGER, CAPTURE_WAL, CAPTURE_API };

static inline const char *capture_mode_name(enum capture_mode mode)
{
    return mode == CAPTURE_TRIGGER ? "trigger" : mode == CAPTURE_WAL ? "wal" : "api";
}

/* An update that changes a key names the old key and the new one. */
enum change_kind { CHANGE_INSERT, CHANGE_UPDATE, CHANGE_DELETE, CHANGE_EVERYTHING };

enum { ALL_TABLES = 0 };

/* Keys are spelled as query/key.h allows. Anyone can forge them: they may be any UTF-8 text. */
struct change {
    struct change *next;
    Oid table; /* the root of its partitions; ALL_TABLES only with CHANGE_EVERYTHING */
    enum change_kind kind;
    uint64_t transaction;
    int64_t heard_us; /* by clock_us() */
    size_t key_count;
    size_t keys_len;
    char keys[]; /* each ends with a NUL */
};

/* One change, without those that follow it. Release it with free(). */
struct change *change_copy(const struct change *change);

/* These work on lists. */
struct change *changes_copy(const struct change *changes);
bool changes_are_equal(const struct change *a, const struct change *b);
void changes_free(struct change *changes);

/*
 * Takes `changes`. If `err` is set there are none, and the next cut has CHANGE_EVERYTHING.
 * `as_forecast` is true if capture_cut() returned a forecast, and it equals `changes`.
 */
typedef void capture_cut_fn(void *context, struct change *changes, bool as_forecast,
                            const struct error *err);

/* A write through the API. */
struct api_write {
    const struct table *table;
    enum change_kind kind; /* CHANGE_EVERYTHING when its keys are not known */
    uint64_t transaction;  /* pg_current_xact_id() */
    const char *const *keys;
    size_t key_count;
};
