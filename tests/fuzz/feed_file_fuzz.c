/* A feed file: read in both directions, parsed, and made into statements that hold none of it. */
#include "feed/apply/statement.h"
#include "feed/lines.h"
#include "fuzz.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

static void check_round_trip(const struct position *position)
{
    struct buf text = {0};
    struct position again;
    struct error err;
    position_add(&text, position);
    bool parsed = position_parse(&again, text.data, text.len, &err);
    assert(parsed && position_same_group(position, &again) && again.index == position->index);
    buf_fini(&text);
}

static void build_statement(const struct record *record)
{
    struct target_column columns[] = {
        {.json_name = json_span_of("\"id\""),
         .sql_name = "id",
         .before_param = "",
         .after_param = ""},
        {.json_name = json_span_of("\"doc\""),
         .sql_name = "doc",
         .before_param = "",
         .after_param = "",
         .takes_json = true},
    };
    struct target_table table = {
        .name = "t", .only = "", .columns = columns, .column_count = COUNT_OF(columns)};
    struct statement statement = {0};
    statement_begin_insert(&statement, &table, (struct image){record->after, record->after_text},
                           (struct image){.values = record->key});
    statement_add(&statement, " SET ", CLAUSE_SET,
                  (struct image){record->before, record->before_text});
    missing_value(&table, record);
    assert(!strpbrk(statement.sql.data, "'\";\\-"));
    statement_fini(&statement);
}

static void take_line(const struct line *line)
{
    struct record record;
    struct error err;
    if (!record_parse(&record, line->text, line->len, &err) || record.op == OP_NONE)
        return;
    check_round_trip(&record.position);
    build_statement(&record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("feed", 0);
    bool written = write_all(file, (const char *)data, size) && lseek(file, 0, SEEK_SET) == 0;
    assert(written);

    struct line line;
    struct error err;
    size_t count = 0;
    struct lines forwards = {.fd = file};
    for (; lines_next(&forwards, &line, &err) && line.text; count++)
        take_line(&line);
    struct lines backwards = lines_from_end(file);
    for (; lines_previous(&backwards, &line, &err) && line.text; count--)
        assert(memcmp(line.text, data + line.offset, line.len) == 0);
    assert(count == 0);

    lines_fini(&forwards);
    lines_fini(&backwards);
    close(file);
    return 0;
}
