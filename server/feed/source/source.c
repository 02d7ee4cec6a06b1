#include "feed/source/source.h"

#include "base/clock.h"

#include <assert.h>

enum { STORE_EVERY_US = 250 * 1000 };

bool source_check(struct source *source, struct error *err)
{
    return !source->kind->check || source->kind->check(source, err);
}

bool source_store(struct source *source, struct error *err)
{
    struct consumer *consumer = source->consumer;
    assert(!consumer->output.transactions);
    if (!source->resumed || !consumer_can_store(consumer))
        return output_flush(&consumer->output, err);

    /* The wait for the destination may be long, so it comes before the check. */
    if (!output_sync(&consumer->output, err) || !source_check(source, err) ||
        !consumer_store(consumer, source->passed, err))
        return false;

    source->stored_us = clock_us();
    return !source->kind->confirm || source->kind->confirm(source, err);
}

static bool store_is_due(const struct source *source)
{
    const struct consumer *consumer = source->consumer;
    return clock_us() - source->stored_us >= STORE_EVERY_US &&
           (position_compare(&consumer->events.delivered, &consumer->stored) != 0 ||
            source->passed >= consumer->stored_passed + source->kind->worth_storing);
}

bool source_advance(struct source *source, struct error *err)
{
    struct output *output = &source->consumer->output;
    if (!source->kind->step(source, err))
        return false;
    return !output->transactions && store_is_due(source) ? source_store(source, err)
                                                         : output_flush(output, err);
}

bool source_catch_up(struct source *source, PGconn *reader, Oid table, struct error *err)
{
    bool ok = source->kind->set_barrier(source, reader, table, err);
    while (ok && !source->arrived && !source_should_stop(source))
        ok = source_advance(source, err);
    return ok;
}

bool source_should_stop(const struct source *source)
{
    return *source->stopping && !source->consumer->events.open;
}
