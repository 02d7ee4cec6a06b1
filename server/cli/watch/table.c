/* Draws a result as a table. Values come from other users, so none may steer the terminal. */
#include "cli/watch/result.h"

#include <wchar.h>

enum { MAX_COLUMNS = 64, LEAST_WIDTH = 6, GAP = 2, HEADING_LINES = 2 };

#define PLAIN "\033[0m"
#define BOLD "\033[1m"
#define DIM "\033[2m"
#define GREEN "\033[32m"

struct layout {
    size_t count;
    size_t widths[MAX_COLUMNS];
    size_t least_widths[MAX_COLUMNS]; /* a number is never cut */
    bool numeric[MAX_COLUMNS];
};

/* Returns its length in bytes. `width` is negative for what cannot be printed. */
static size_t next_character(const char *text, int *width)
{
    wchar_t character;
    size_t len = mbrtowc(&character, text, strnlen(text, 4), &(mbstate_t){0});
    *width = len <= 4 ? wcwidth(character) : -1;
    return len <= 4 ? len : 1;
}

size_t terminal_add_text(struct buf *out, const char *text, size_t width)
{
    size_t used = 0;
    size_t cut_len = out->len;
    size_t cut_used = 0;
    while (*text && width > 0) {
        int character_width;
        size_t len = next_character(text, &character_width);
        if (used < width) {
            cut_len = out->len;
            cut_used = used;
        }
        used += character_width < 0 ? 1 : (size_t)character_width;
        if (used > width) {
            buf_truncate(out, cut_len);
            buf_add_str(out, "…");
            return cut_used + 1;
        }
        if (character_width < 0)
            buf_add_str(out, *text == '\n' ? "↵" : "�");
        else
            buf_add(out, text, len);
        text += len;
    }
    return used;
}

/* A string loses its quotes; anything else stays as it is written. */
static size_t add_value(struct buf *out, struct json_span value, size_t width)
{
    struct buf text = {0};
    if (!json_span_decode(&text, value))
        buf_add(&text, value.at, value.len);
    size_t used = terminal_add_text(out, buf_str(&text), width);
    buf_fini(&text);
    return used;
}

static size_t width_of(struct json_span value, size_t most)
{
    struct buf scratch = {0};
    size_t width = add_value(&scratch, value, most);
    buf_fini(&scratch);
    return width;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static struct json_cursor cells_of(const struct watched_row *row)
{
    struct json_span json = json_span_of(row->json);
    return *json.at == '{' ? json_span_enter(json)
                           : (struct json_cursor){json.at, json.at + json.len};
}

/* A function's row can be a plain value, which makes one cell. */
static bool next_cell(const struct watched_row *row, struct json_cursor *cells,
                      struct json_span *name, struct json_span *value)
{
    if (*row->json == '{')
        return json_cursor_next_member(cells, name, value);
    *name = json_span_of("\"value\"");
    *value = (struct json_span){cells->at, (size_t)(cells->end - cells->at)};
    cells->at = cells->end;
    return value->len > 0;
}

static void measure(struct layout *layout, const struct watched_row *row, size_t columns)
{
    struct json_cursor cells = cells_of(row);
    struct json_span name;
    struct json_span value;
    for (size_t i = 0; i < MAX_COLUMNS && next_cell(row, &cells, &name, &value); i++) {
        size_t width = width_of(value, columns);
        bool numeric = *value.at == '-' || (*value.at >= '0' && *value.at <= '9');
        layout->count = larger(layout->count, i + 1);
        layout->widths[i] = larger(layout->widths[i], larger(width, width_of(name, columns)));
        layout->least_widths[i] = larger(layout->least_widths[i], numeric ? width : LEAST_WIDTH);
        layout->numeric[i] |= numeric;
    }
}

static size_t total_width(const struct layout *layout)
{
    size_t total = 0;
    for (size_t i = 0; i < layout->count; i++)
        total += layout->widths[i] + (i ? GAP : 0);
    return total;
}

/* Narrows the widest columns, and then leaves out the last. Returns how many it left out. */
static size_t fit(struct layout *layout, size_t columns)
{
    size_t left_out = 0;
    while (total_width(layout) > columns) {
        size_t *widest = NULL;
        for (size_t i = 0; i < layout->count; i++)
            if (layout->widths[i] > larger(layout->least_widths[i], LEAST_WIDTH) &&
                (!widest || layout->widths[i] > *widest))
                widest = &layout->widths[i];
        if (widest) {
            --*widest;
        } else {
            layout->count--;
            left_out++;
        }
    }
    return left_out;
}

static void draw_line(const struct layout *layout, const struct watched_row *row, bool heading,
                      struct buf *out)
{
    const char *style = heading ? BOLD : row->fresh ? GREEN : "";
    struct json_cursor cells = cells_of(row);
    struct json_span name;
    struct json_span value;
    for (size_t i = 0; i < layout->count && next_cell(row, &cells, &name, &value); i++) {
        struct json_span shown = heading ? name : value;
        int padding = (int)(layout->widths[i] - width_of(shown, layout->widths[i]));
        buf_printf(out, "%*s%s", (i ? GAP : 0) + (layout->numeric[i] ? padding : 0), "",
                   *shown.at == 'n' ? DIM : style);
        add_value(out, shown, layout->widths[i]);
        buf_printf(out, PLAIN "%*s", layout->numeric[i] ? 0 : padding, "");
    }
    buf_add_char(out, '\n');
}

static void draw_rule(const struct layout *layout, struct buf *out)
{
    buf_add_str(out, DIM);
    for (size_t i = 0; i < layout->count; i++) {
        buf_printf(out, "%*s", i ? GAP : 0, "");
        for (size_t j = 0; j < layout->widths[i]; j++)
            buf_add_str(out, "─");
    }
    buf_add_str(out, PLAIN "\n");
}

void watched_result_draw(const struct watched_result *result, size_t columns, size_t lines,
                         struct buf *out)
{
    size_t room = lines > HEADING_LINES + 1 ? lines - HEADING_LINES - 1 : 0;
    size_t shown = result->rows.count < room ? result->rows.count : room;
    if (shown == 0)
        return;
    struct layout layout = {0};
    for (size_t i = 0; i < shown; i++)
        measure(&layout, &result->rows.items[i], columns);
    size_t columns_left_out = fit(&layout, columns);

    draw_line(&layout, result->rows.items, true, out);
    draw_rule(&layout, out);
    for (size_t i = 0; i < shown; i++)
        draw_line(&layout, &result->rows.items[i], false, out);
    if (shown < result->rows.count)
        buf_printf(out, DIM "… %zu more rows " PLAIN, result->rows.count - shown);
    if (columns_left_out)
        buf_printf(out, DIM "… more columns: choose with select=" PLAIN);
}
