#include "query/body.h"

#include "base/json_writer.h"
#include "base/utf8.h"
#include "query/parse.h"

/* Each row repeats the header's names in JSON, so a small body could otherwise fill the memory. */
enum { MAX_CSV_GROWTH = 64, SMALL_JSON_BYTES = 1024 * 1024 };

/* CSV, as in RFC 4180, with either kind of line end. A bare NULL is SQL's. */
struct csv {
    struct query *query;
    const char *at;
    size_t row; /* from 1, the header */
    struct buf field;
    bool is_null, ends_row; /* of the latest field */
};

static bool refuse_csv(struct csv *csv, const char *fault)
{
    return error_set(csv->query->err, ERR_BAD_MESSAGE,
                     "start with a line of column names, and put a value in double quotes if it "
                     "holds a comma, a line end or a (doubled) quote",
                     "row %zu of the CSV %s", csv->row, fault);
}

static bool read_quoted(struct csv *csv)
{
    for (csv->at++; *csv->at; csv->at++) {
        if (*csv->at == '"' && *++csv->at != '"')
            return true;
        buf_add_char(&csv->field, *csv->at);
    }
    return refuse_csv(csv, "has a quote that is never closed");
}

static bool read_field(struct csv *csv)
{
    buf_truncate(&csv->field, 0);
    bool is_quoted = *csv->at == '"';
    if (is_quoted && !read_quoted(csv))
        return false;

    size_t len = strcspn(csv->at, ",\r\n");
    if (is_quoted && len)
        return refuse_csv(csv, "has text after a closing quote");
    buf_add(&csv->field, csv->at, len);
    csv->at += len;

    csv->is_null = !is_quoted && strcmp(buf_str(&csv->field), "NULL") == 0;
    csv->ends_row = *csv->at != ',';
    csv->at += csv->ends_row ? strspn(csv->at, "\r\n") : 1;
    return true;
}

static bool read_row(struct csv *csv, const struct name *header, struct buf *json)
{
    csv->row++;
    json_begin_object(json, NULL);
    for (const struct name *name = header; name; name = name->next) {
        if (!read_field(csv))
            return false;
        if (csv->ends_row != !name->next)
            return refuse_csv(csv, "does not have as many values as the header");
        json_put_text(json, name->text, csv->is_null ? NULL : buf_str(&csv->field));
    }
    json_end_object(json);
    return true;
}

static bool read_csv(struct csv *csv, struct buf *json)
{
    size_t most = strlen(csv->at) * MAX_CSV_GROWTH + SMALL_JSON_BYTES;
    struct name *header = NULL;
    for (struct name **tail = &header; !csv->ends_row; tail = &(*tail)->next) {
        if (!read_field(csv))
            return false;
        if (!csv->field.len)
            return refuse_csv(csv, "lacks a column's name");
        *tail = ARENA_NEW(&csv->query->arena, struct name, 1);
        (*tail)->text = arena_strdup(&csv->query->arena, csv->field.data);
    }

    json_begin_array(json, NULL);
    while (*csv->at) {
        if (!read_row(csv, header, json))
            return false;
        if (json->len > most)
            return error_set(csv->query->err, ERR_MESSAGE_TOO_LARGE, "send fewer rows at a time",
                             "as JSON, the CSV would be over %d times as long", MAX_CSV_GROWTH);
    }
    json_end_array(json);
    return true;
}

static const char *csv_as_json(struct query *query, const char *body)
{
    struct csv csv = {.query = query, .at = body + strspn(body, "\r\n"), .row = 1};
    struct buf json = {0};
    bool read =
        utf8_is_valid(body, strlen(body))
            ? read_csv(&csv, &json)
            : error_set(query->err, ERR_BAD_MESSAGE, "save it as UTF-8", "the CSV is not UTF-8");
    const char *text = read ? arena_take(&query->arena, &json) : NULL;
    buf_fini(&json);
    buf_fini(&csv.field);
    return text;
}

bool body_read_form(struct query *query, const char *body, struct request *form)
{
    *form = (struct request){.table = ""};
    return parse_query_string(query, body, form) && parse_check_encoding(query, form);
}

static const char *form_as_json(struct query *query, const char *body)
{
    struct request form;
    if (!body_read_form(query, body, &form))
        return NULL;

    struct buf json = {0};
    json_begin_object(&json, NULL);
    for (size_t i = 0; i < form.argument_count; i++) {
        char *value = arena_strdup(&query->arena, form.arguments[i]);
        const char *name = strsep(&value, "=");
        json_put_text(&json, name, value ? value : "");
    }
    json_end_object(&json);
    return arena_take(&query->arena, &json);
}

const char *body_as_json(struct query *query, const struct request *request)
{
    if (request->media == MEDIA_CSV)
        return csv_as_json(query, request->body);
    return request->media == MEDIA_FORM ? form_as_json(query, request->body) : request->body;
}
