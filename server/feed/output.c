#include "feed/output.h"

#include "base/clock.h"

#include <assert.h>

enum { FLUSH_BYTES = 512 * 1024, MOST_HELD_BYTES = 64 * 1024 * 1024 };

bool output_open(struct output *output, const struct sink_kind *kind,
                 const struct sink_request *request, struct error *err)
{
    assert(!output->sink);
    output->sink = sink_open(kind, request, err);
    output->failed = !output->sink;
    return !output->failed;
}

void output_close(struct output *output)
{
    sink_close(output->sink);
    output->sink = NULL;
    buf_fini(&output->text);
}

bool output_is_full(const struct output *output)
{
    bool patient = output->holding && !output->sink->never_stalls;
    return output->text.len >= (patient ? MOST_HELD_BYTES : FLUSH_BYTES);
}

static bool hand_over(struct output *output, bool sync, struct error *err)
{
    struct sink *sink = output->sink;
    struct buf *text = &output->text;
    struct feed_status *status = sink->request.status;
    assert(!output->failed);
    assert(!text->len || text->data[text->len - 1] == '\n');

    status->waiting_since_us = clock_us();
    output->failed = !sink->kind->write(sink, buf_str(text), text->len, err) ||
                     (sync && sink->kind->sync && !sink->kind->sync(sink, err));
    status->waiting_since_us = 0;
    if (output->failed)
        return false;

    status->sent_bytes += text->len;
    buf_truncate(text, 0);
    return true;
}

bool output_flush(struct output *output, struct error *err)
{
    return hand_over(output, false, err);
}

bool output_sync(struct output *output, struct error *err)
{
    return hand_over(output, true, err);
}
