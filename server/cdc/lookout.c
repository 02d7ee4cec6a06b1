#include "cdc/lookout.h"

#include "db/values.h"

#include <utlist.h>

static void on_answered(struct ev_loop *loop, ev_idle *answered, int revents)
{
    (void)loop;
    (void)revents;
    struct question *question = CONTAINER_OF(answered, struct question, answered);
    question->is_open = false;
    question->on_answer(question, question->yes);
}

static void on_rows(void *context, PGresult *result)
{
    struct question *question = context;
    question->yes = PQntuples(result) > 0 && db_flag(result, 0, 0);
    PQclear(result);
}

static void close_question(void *context, const struct error *err)
{
    (void)err;
    struct question *question = context;
    DL_DELETE(question->lookout->questions, question);
    ev_feed_event(question->lookout->loop, &question->answered, EV_CUSTOM);
}

void lookout_ask(struct lookout *lookout, const struct db_statement *statement,
                 struct question *question)
{
    *question = (struct question){question->on_answer, .is_open = true, .lookout = lookout};
    ev_idle_init(&question->answered, on_answered);
    DL_APPEND(lookout->questions, question);
    if (lookout->conn) {
        db_send(lookout->conn, statement, on_rows, question);
        db_flush(lookout->conn, close_question, question);
    } else {
        close_question(question, NULL);
    }
}

void lookout_leave(struct lookout *lookout)
{
    lookout->conn = NULL;
    while (lookout->questions)
        close_question(lookout->questions, NULL);
}
