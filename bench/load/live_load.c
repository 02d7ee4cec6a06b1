/*
 * Subscribes many clients, writes at a set rate, and times each write's way to each client.
 *
 * The first order is the plan: {"database","write","port","protocol","clients":[…]}. It may be
 * followed by any number of steps, {"rate","seconds","graceSeconds"}, and by {"check":SECONDS}.
 */
#include "base/clock.h"
#include "floor.h"
#include "talk.h"
#include "writer.h"

#include <math.h>
#include <sys/epoll.h>

/* Time enough to plan a step before its first write is due. */
enum { LEAD_US = 50000 };

struct load {
    int poller;
    const json_t *plan;
    struct audience audience;
    struct writer writer;
    struct floor floor;
};

static json_t *subscribe(struct load *load)
{
    const char *url = order_text(load->plan, "database");
    int64_t start_us = clock_us();
    audience_connect(&load->audience, load->poller, load->plan);
    double seconds = (double)(clock_us() - start_us) / 1e6;
    if (*order_text(load->plan, "floorRead"))
        floor_start(&load->floor, &load->audience, writer_connect(url),
                    order_text(load->plan, "floorRead"));
    writer_init(&load->writer, load->poller, url, order_text(load->plan, "write"));
    return json_pack("{sf}", "seconds", seconds);
}

static json_t *run_step(struct load *load, const json_t *step)
{
    struct writer *writer = &load->writer;
    struct audience *audience = &load->audience;
    double rate = order_number(step, "rate");
    double seconds = order_number(step, "seconds");
    uint32_t count = (uint32_t)fmax(1, round(rate * seconds));
    int64_t start_us = clock_us() + LEAD_US;
    int64_t deadline_us =
        start_us + (int64_t)((seconds + order_number(step, "graceSeconds")) * 1e6);
    writer_plan(writer, start_us, rate, count);
    audience_expect(audience, start_us, writer->first_write, count);
    while ((writer->committed < count || audience->waiting) && clock_us() < deadline_us)
        watch_poll(load->poller, 20);
    writer_stop(writer, load->poller);
    /* A write that committed out of order may come just after the last one. */
    for (int64_t until_us = clock_us() + LEAD_US; clock_us() < until_us;)
        watch_poll(load->poller, 10);

    struct tally arrivals = {0};
    struct tally commits = {0};
    audience_tally(audience, writer->first_write,
                   order_flag(step, "fromCommit") ? writer->committed_us : writer->due_us,
                   &arrivals);
    for (uint32_t i = 0; i < writer->committed; i++)
        tally_add(&commits, writer->committed_us[i] - writer->due_us[i]);
    return json_pack("{sI sI sI so so}", "writes", (json_int_t)writer->committed, "messages",
                     (json_int_t)audience->messages, "bytes", (json_int_t)audience->bytes,
                     "latency", tally_describe(&arrivals), "commit", tally_describe(&commits));
}

static json_t *check(struct load *load, double patience_s)
{
    PGconn *conn = writer_connect(order_text(load->plan, "database"));
    size_t wrong = audience_check(&load->audience, conn, (int64_t)(patience_s * 1e6));
    PQfinish(conn);
    return json_pack("{sI}", "wrong", (json_int_t)wrong);
}

int main(void)
{
    struct load load = {.poller = epoll_create1(0), .plan = talk_listen()};
    if (!load.plan)
        talk_die("scripts/bench runs this program, and gives it a plan on standard input");
    talk_answer(subscribe(&load));
    for (json_t *order; (order = talk_listen()); json_decref(order))
        talk_answer(order_number(order, "check") > 0 ? check(&load, order_number(order, "check"))
                                                     : run_step(&load, order));
    return EXIT_SUCCESS;
}
