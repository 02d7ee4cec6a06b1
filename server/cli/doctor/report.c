/*
 * Collects findings, and writes each on a line with its fix below.
 *
 * Findings are *alike* if they differ only in their subject, as when 130 tables lack the same
 * thing. Of those, only the first is written in full, and the others' subjects are listed under it.
 */
#include "cli/doctor/doctor.h"

#include "base/quote.h"

#include <ctype.h>

enum {
    INDENT = 19,
    FEWEST_TO_FOLD = 3,
    MAX_LIST_LEN = 100,
};

static const char *const verdict_names[VERDICT_COUNT] = {"ok", "note", "warning", "problem"};

/* Names come from the database, and must not drive the terminal or forge a line. */
static const char *printable(struct doctor *doctor, const char *text)
{
    if (!text || !*text)
        return NULL;
    struct buf copy = {0};
    for (; *text; text++)
        buf_add_char(&copy, (char)(iscntrl((unsigned char)*text) ? ' ' : *text));
    return arena_take(&doctor->arena, &copy);
}

/* The text with a gap wherever its subject stands. */
static const char *without_subject(struct doctor *doctor, const char *text, const char *subject)
{
    struct buf rest = {0};
    for (const char *at; (at = strstr(text, subject)); text = at + strlen(subject))
        buf_printf(&rest, "%.*s\n", (int)(at - text), text);
    buf_add_str(&rest, text);
    return arena_take(&doctor->arena, &rest);
}

static void add_finding(struct doctor *doctor, const char *subject, enum verdict verdict,
                        const char *topic, const char *fix, const char *format, va_list arguments)
{
    struct buf line = {0};
    buf_printf(&line, "%-8s %-9s ", verdict_names[verdict], topic);
    buf_vprintf(&line, format, arguments);
    struct finding finding = {.line = printable(doctor, line.data),
                              .fix = printable(doctor, fix),
                              .subject = printable(doctor, subject)};
    buf_fini(&line);

    VEC_EACH (earlier, &doctor->findings)
        if (strcmp(earlier->line, finding.line) == 0)
            return;
    if (finding.subject)
        finding.likeness = without_subject(doctor, finding.line, finding.subject);
    VEC_PUSH(&doctor->findings, finding);
    doctor->counts[verdict]++;
}

void report(struct doctor *doctor, enum verdict verdict, const char *topic, const char *fix,
            const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_finding(doctor, NULL, verdict, topic, fix, format, arguments);
    va_end(arguments);
}

void report_on(struct doctor *doctor, const char *subject, enum verdict verdict, const char *topic,
               const char *fix, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_finding(doctor, subject, verdict, topic, fix, format, arguments);
    va_end(arguments);
}

static bool are_alike(const struct finding *a, const struct finding *b)
{
    return a->likeness && b->likeness && strcmp(a->likeness, b->likeness) == 0;
}

/* Lists the later findings that are like `first`, if there are enough. Returns whether it did. */
static bool fold_alike(struct doctor *doctor, struct finding *first)
{
    struct finding *end = doctor->findings.items + doctor->findings.count;
    int others = 0;
    for (const struct finding *other = first + 1; other < end; other++)
        others += are_alike(first, other);
    if (1 + others < FEWEST_TO_FOLD)
        return false;

    struct buf list = {0};
    int listed = 0;
    for (struct finding *other = first + 1; other < end; other++) {
        if (!are_alike(first, other))
            continue;
        other->is_folded = true;
        if (!listed || list.len + strlen(other->subject) < MAX_LIST_LEN)
            buf_printf(&list, "%s%s", listed++ ? ", " : "", other->subject);
    }
    buf_printf(&doctor->report, "%*slikewise %d more: %s%s\n", INDENT, "", others, list.data,
               listed < others ? ", ..." : "");
    buf_fini(&list);
    return true;
}

bool report_write(struct doctor *doctor, bool folds)
{
    bool has_folded = false;
    VEC_EACH (finding, &doctor->findings) {
        if (finding->is_folded)
            continue;
        buf_printf(&doctor->report, "%s\n", finding->line);
        if (finding->fix)
            buf_printf(&doctor->report, "%*sfix: %s\n", INDENT, "", finding->fix);
        if (folds)
            has_folded |= fold_alike(doctor, finding);
    }
    return has_folded;
}

const char *report_safe_hint(const struct error *err)
{
    bool is_about_access = err->code == ERR_PERMISSION_DENIED || err->code == ERR_ROLE_NOT_ALLOWED;
    return is_about_access ? NULL : err->hint;
}

void report_error(struct doctor *doctor, enum verdict verdict, const char *topic,
                  const struct error *err)
{
    report(doctor, verdict, topic, err->hint, "%s", err->message);
}

void report_rows(struct doctor *doctor, const char *sql, int param_count, const char *const *params)
{
    struct error err;
    PGresult *rows = db_query_pinned(doctor->conn, sql, param_count, params, &err);
    if (!rows)
        report(doctor, VERDICT_WARNING, "database", err.hint, "a check failed: %s", err.message);
    for (int row = 0; row < PQntuples(rows); row++) {
        enum verdict verdict = VERDICT_OK;
        while (verdict < VERDICT_PROBLEM &&
               strcmp(verdict_names[verdict], PQgetvalue(rows, row, 0)) != 0)
            verdict++;
        const char *subject = PQnfields(rows) > 4 ? PQgetvalue(rows, row, 4) : NULL;
        report_on(doctor, subject, verdict, PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 3),
                  "%s", PQgetvalue(rows, row, 2));
    }
    PQclear(rows);
}

const char *report_name(struct doctor *doctor, const struct table *table)
{
    return arena_printf(&doctor->arena, "%s.%s", table->schema, table->name);
}

const char *report_identifier(struct doctor *doctor, const char *name)
{
    struct buf sql = {0};
    quote_identifier(&sql, name);
    return arena_take(&doctor->arena, &sql);
}

void report_catalog_notes(struct doctor *doctor, enum note_topic topic)
{
    const struct catalog *catalog = doctor->catalog;
    for (size_t i = 0; i < catalog->note_count; i++) {
        const struct catalog_note *note = &catalog->notes[i];
        if (note->topic != topic)
            continue;

        /* What a wildcard leaves out may be closed on purpose, and its remedy would open it. */
        bool is_fault = note->level != LEVEL_INFO;
        enum verdict verdict = is_fault ? VERDICT_WARNING : VERDICT_NOTE;
        /* Notes on tables start with their subject: "public.logs is left out". */
        const char *verb = topic == NOTE_ON_ROLE ? NULL : strstr(note->text, " is ");
        const char *subject =
            verb ? arena_printf(&doctor->arena, "%.*s", (int)(verb - note->text), note->text)
                 : NULL;
        report_on(doctor, subject, note->blocks_clients ? VERDICT_PROBLEM : verdict,
                  topic == NOTE_ON_ROLE ? "role" : "table", is_fault ? note->fix : NULL, "%s",
                  note->text);
    }
}
