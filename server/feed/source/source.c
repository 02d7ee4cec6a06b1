#include "feed/source/source.h"

#include "base/clock.h"

enum { STORE_EVERY_US = 250 * 1000 };

bool source_store(struct source *source, struct error *err)
{
    if (!source->resumed || !consumer_can_store(source->consumer))
        return output_flush(&source->consumer->output, err);
    if (!consumer_store(source->consumer, source->passed, err))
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
    if (output->holding)
        return true;
    return store_is_due(source) ? source_store(source, err) : output_flush(output, err);
}

bool source_catch_up(struct source *source, PGconn *reader, Oid table, struct error *err)
{
    bool ok = source->kind->aim(source, reader, table, err);
    while (ok && !source->arrived && !source_should_stop(source))
        ok = source_advance(source, err);
    return ok;
}

bool source_should_stop(const struct source *source)
{
    return *source->stopping && !source->consumer->events.open;
}
