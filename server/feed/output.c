#include "feed/output.h"

#include "base/clock.h"
#include "feed/lines.h"

#include <assert.h>
#include <errno.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FLUSH_BYTES = 512 * 1024, MOST_DEFERRED_BYTES = 32 * 1024 * 1024 };

const struct sink_kind *output_kind_for_url(const char *url, const struct settings *settings,
                                            struct error *err)
{
    static const struct {
        const char *scheme;
        const struct sink_kind *kind;
    } known[] = {
        {"http://", &webhook_sink},
        {"https://", &webhook_sink},
        {"kafka://", &kafka_sink},
        {"nats://", &nats_sink},
        {"tls://", &nats_sink},
        {"postgres://", &postgres_sink},
        {"postgresql://", &postgres_sink},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strncasecmp(url, known[i].scheme, strlen(known[i].scheme)) != 0)
            continue;
        if (known[i].kind != &webhook_sink || settings->webhook_secret)
            return known[i].kind;

        error_fill(err, ERR_BAD_SETTING, "make one with: echo whsec_$(openssl rand -base64 32)",
                   "a webhook needs ROWCAST_WEBHOOK_SECRET");
        return NULL;
    }

    error_fill(err, ERR_BAD_SETTING, "for a file, use --out",
               "--to takes a URL that starts with http://, https://, kafka://, nats:// or "
               "postgres://");
    return NULL;
}

const struct sink_kind *output_kind_for_path(const char *path)
{
    struct stat status;
    bool is_stream = !path || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
    return is_stream ? &pipe_sink : &file_sink;
}

bool output_open(struct output *output, const struct sink_kind *kind,
                 const struct sink_request *request, struct error *err)
{
    assert(!output->sink && !output->text.len);
    output->sink = sink_open(kind, request, err);
    output->failed = !output->sink;
    return !output->failed;
}

static void close_spool(struct output *output)
{
    if (output->spooled.count)
        close(output->spool);
    output->spooled.count = 0;
}

void output_close(struct output *output)
{
    sink_close(output->sink);
    output->sink = NULL;
    close_spool(output);
    VEC_FINI(&output->spooled);
    encoding_fini(&output->encoding);
    buf_fini(&output->text);
}

void output_defer(struct output *output)
{
    output->transactions++;
}

void output_resume(struct output *output)
{
    assert(output->transactions > 0);
    output->transactions--;
}

static bool is_deferred(const struct output *output)
{
    return output->transactions && !output->sink->never_stalls;
}

bool output_is_full(const struct output *output)
{
    bool in_memory = is_deferred(output) && !output->spooled.count;
    return output->text.len >= (in_memory ? MOST_DEFERRED_BYTES : FLUSH_BYTES);
}

static bool spool_failed(struct error *err)
{
    return error_set(err, ERR_FAILED,
                     "nothing is lost: set TMPDIR to a folder with room for it, and start again",
                     "cannot keep a large transaction in a temporary file: %s", strerror(errno));
}

static bool add_to_spool(struct output *output, struct error *err)
{
    if (!output->spooled.count && (output->spool = open_temporary_file()) < 0)
        return spool_failed(err);

    VEC_PUSH(&output->spooled, output->text.len);
    bool ok = write_all(output->spool, output->text.data, output->text.len) || spool_failed(err);
    buf_fini(&output->text);
    return ok;
}

/* Hands `text` to the sink, and empties it. */
static bool deliver(struct output *output, struct buf *text, bool sync, struct error *err)
{
    struct sink *sink = output->sink;
    struct feed_status *status = sink->request.status;
    assert(!output->failed && !is_deferred(output));
    assert(!text->len || text->data[text->len - 1] == '\n');
    if (!encoding_convert(&output->encoding, text, err))
        return false;

    status->waiting_since_us = clock_us();
    output->failed =
        !sink_write(sink, text, err) || (sync && sink->kind->sync && !sink->kind->sync(sink, err));
    status->waiting_since_us = 0;
    if (output->failed)
        return false;

    status->sent_bytes += text->len;
    buf_truncate(text, 0);
    return true;
}

/* In the portions that were flushed: the two halves of a changed key must reach a sink together. */
static bool deliver_spool(struct output *output, struct error *err)
{
    struct buf text = {0};
    off_t offset = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < output->spooled.count; i++) {
        size_t len = output->spooled.items[i];
        ok = read_at(output->spool, buf_reserve(&text, len), len, offset) || spool_failed(err);
        buf_truncate(&text, len);
        ok = ok && deliver(output, &text, false, err);
        offset += (off_t)len;
    }

    close_spool(output);
    buf_fini(&text);
    return ok;
}

bool output_flush(struct output *output, struct error *err)
{
    if (is_deferred(output))
        return !output_is_full(output) || add_to_spool(output, err);
    return deliver_spool(output, err) && deliver(output, &output->text, false, err);
}

bool output_sync(struct output *output, struct error *err)
{
    assert(!output->transactions);
    return deliver_spool(output, err) && deliver(output, &output->text, true, err);
}
