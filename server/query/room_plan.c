#include "query/room_plan.h"

static const char query_mark = '\xff';

char *room_plan_query(const char *topic)
{
    struct buf query = {0};
    buf_add_char(&query, query_mark);
    buf_add_str(&query, topic);
    return buf_take(&query);
}

const char *room_plan_topic(const char *text)
{
    return *text == query_mark ? text + 1 : NULL;
}
