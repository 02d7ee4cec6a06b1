#include "query/payload.h"

#include "base/json_span.h"
#include "base/utf8.h"
#include "query/body.h"
#include "query/lookup.h"

struct census {
    struct query *query;
    struct payload *payload;
    struct tally {
        size_t rows, latest_row;
    } *tallies; /* for each column, of the rows that have it */
    struct buf name;
};

static bool refuse_body(struct query *query, const char *hint, const char *message)
{
    return error_set(query->err, ERR_BAD_MESSAGE, hint, "%s", message);
}

static bool refuse_shape(struct query *query)
{
    return refuse_body(query, "send a JSON object, or an array of objects",
                       "the body is empty or is not valid JSON");
}

/* The place of the column in its table, or -1. */
static long include_column(struct query *query, struct payload *payload, const char *name)
{
    const struct table *table = query->root->table;
    const struct column *column = lookup_column(query, table, name);
    if (!column) {
        query->postgrest_code = "PGRST204";
        return -1;
    }
    payload->sources[column - table->columns] = SOURCE_BODY;
    return column - table->columns;
}

static bool decode_name(struct buf *name, struct json_span string)
{
    buf_truncate(name, 0);
    return json_span_decode(name, string) && utf8_is_valid(buf_str(name), name->len);
}

/* With `columns=`, any other member is passed over. */
static bool count_member(struct census *census, const char *name)
{
    const struct table *table = census->query->root->table;
    long place = 0;
    if (census->query->columns) {
        const struct column *column = table_find_column(table, name);
        if (!column)
            return true;
        place = column - table->columns;
    } else {
        place = include_column(census->query, census->payload, name);
        if (place < 0)
            return false;
    }
    struct tally *tally = &census->tallies[place];
    tally->rows += tally->latest_row != census->payload->row_count;
    tally->latest_row = census->payload->row_count;
    return true;
}

static bool count_row(struct census *census, struct json_span row)
{
    if (*row.at != '{')
        return refuse_shape(census->query);
    census->payload->row_count++;
    struct json_span name;
    struct json_span value;
    for (struct json_cursor members = json_span_enter(row);
         json_cursor_next_member(&members, &name, &value);) {
        if (!decode_name(&census->name, name))
            return refuse_shape(census->query);
        if (!count_member(census, buf_str(&census->name)))
            return false;
    }
    return true;
}

static bool count_rows(struct census *census)
{
    struct json_span body = {census->payload->json, strlen(census->payload->json)};
    if (!census->payload->is_array)
        return count_row(census, body);
    struct json_span row;
    for (struct json_cursor rows = json_span_enter(body); json_cursor_next_item(&rows, &row);)
        if (!count_row(census, row))
            return false;
    return true;
}

static bool fill_gaps(const struct census *census, bool defaults_missing)
{
    struct query *query = census->query;
    struct payload *payload = census->payload;
    for (size_t i = 0; i < query->root->table->column_count; i++) {
        size_t rows = census->tallies[i].rows;
        if (payload->sources[i] == SOURCE_NONE || rows == payload->row_count)
            continue;
        if (defaults_missing)
            payload->sources[i] = rows ? SOURCE_BODY_OR_DEFAULT : SOURCE_DEFAULT;
        else if (!query->columns)
            return refuse_body(query,
                               "name the columns with ?columns=, or send every one each time",
                               "all object keys must match");
    }
    return true;
}

bool payload_read(struct payload *payload, struct query *query, const struct request *request)
{
    size_t column_count = query->root->table->column_count;
    const char *json = body_as_json(query, request);
    if (!json)
        return false;
    json += strspn(json, " \t\r\n");
    *payload = (struct payload){
        .json = json,
        .is_array = *json == '[',
        .sources = ARENA_NEW(&query->arena, enum source, column_count),
    };
    for (const struct name *name = query->columns; name; name = name->next)
        if (include_column(query, payload, name->text) < 0)
            return false;

    struct census census = {
        .query = query,
        .payload = payload,
        .tallies = ARENA_NEW(&query->arena, struct tally, column_count),
    };
    bool read = count_rows(&census) && fill_gaps(&census, request->defaults_missing);
    buf_fini(&census.name);
    return read;
}
