/* Writes findings, one a line with its fix below, and counts them. */
#include "cli/doctor/doctor.h"

#include "base/quote.h"

#include <ctype.h>

static const char *const verdict_names[VERDICT_COUNT] = {"ok", "note", "warning", "problem"};

/* Names come from the database, and must not drive the terminal or forge a line. */
static void end_line(struct buf *text, size_t start)
{
    for (size_t i = start; i < text->len; i++)
        if (iscntrl((unsigned char)text->data[i]))
            text->data[i] = ' ';
    buf_add_char(text, '\n');
}

void report(struct doctor *doctor, enum verdict verdict, const char *topic, const char *fix,
            const char *format, ...)
{
    struct buf finding = {0};
    buf_printf(&finding, "%-8s %-9s ", verdict_names[verdict], topic);
    int indent = (int)finding.len;
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&finding, format, arguments);
    va_end(arguments);
    end_line(&finding, 0);
    if (fix && *fix) {
        size_t start = finding.len;
        buf_printf(&finding, "%*sfix: %s", indent, "", fix);
        end_line(&finding, start);
    }
    if (!strstr(buf_str(&doctor->report), finding.data)) {
        buf_add_str(&doctor->report, finding.data);
        doctor->counts[verdict]++;
    }
    buf_fini(&finding);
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
        report(doctor, verdict, PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 3), "%s",
               PQgetvalue(rows, row, 2));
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
        report(doctor, note->blocks_clients ? VERDICT_PROBLEM : verdict,
               topic == NOTE_ON_ROLE ? "role" : "table", is_fault ? note->fix : NULL, "%s",
               note->text);
    }
}
