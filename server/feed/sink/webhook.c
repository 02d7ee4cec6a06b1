/*
 * POSTs events in batches, signed as Standard Webhooks (standardwebhooks.com) says.
 *
 * One request is under way at a time, and it is repeated until the answer is 2xx, so delivery is in
 * order and at least once. A batch is whatever the feed has flushed, up to a size that halves each
 * time the receiver answers 413. Only a single event that is too large stops the feed.
 */
#include "base/clock.h"
#include "base/hash.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "feed/sink/sink.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <xxhash.h>

enum {
    FIRST_BATCH_BYTES = 768 * 1024, /* under the megabyte that most proxies allow */
    CONNECT_TIMEOUT_S = 10,
    REQUEST_TIMEOUT_S = 60,
    FIRST_PAUSE_MS = 100,
    LONGEST_PAUSE_MS = 10 * 1000,
    LONGEST_RETRY_AFTER_S = 24 * 60 * 60,
    HTTP_CONTENT_TOO_LARGE = 413,
};

struct webhook {
    struct sink sink;
    CURL *curl;
    char problem[CURL_ERROR_SIZE];
    unsigned char *key;
    int key_len;

    size_t batch_bytes;
    struct buf body;
    char id[40];
};

static struct webhook *webhook_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct webhook, sink);
}

static bool decode_secret(struct webhook *webhook, struct error *err)
{
    static const char prefix[] = "whsec_";
    const char *secret = webhook->sink.request.settings->webhook_secret;
    if (text_starts_with(secret, prefix)) {
        const char *encoded = secret + strlen(prefix);
        size_t len = strlen(encoded);
        webhook->key = arena_alloc(&webhook->sink.arena, len + 1);
        webhook->key_len = EVP_DecodeBlock(webhook->key, (const unsigned char *)encoded, (int)len);
        webhook->key_len -= (int)(len - strcspn(encoded, "=")); /* OpenSSL counts the padding */
    }
    return webhook->key_len > 0 ||
           error_set(err, ERR_BAD_SETTING, "make one with: echo whsec_$(openssl rand -base64 32)",
                     "ROWCAST_WEBHOOK_SECRET is not whsec_ followed by base64");
}

/* Names the receiver by its host alone: a webhook's path is often a secret too. */
static bool parse_url(struct sink *sink, struct error *err)
{
    CURLU *url = curl_url();
    char *host = NULL;
    if (curl_url_set(url, CURLUPART_URL, sink->request.target, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK)
        sink->name = arena_printf(&sink->arena, "the webhook at %s", host);
    curl_free(host);
    curl_url_cleanup(url);
    return sink->name || error_set(err, ERR_BAD_SETTING, "write it as https://HOST/PATH",
                                   "--to is not a valid URL");
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the type. */
static size_t discard_answer(char *data, size_t size, size_t count, void *context)
{
    (void)data, (void)context;
    return size * count;
}

/* libcurl calls this about once a second, and gives up the request if it returns other than 0. */
static int on_progress(void *context, curl_off_t to_receive, curl_off_t received,
                       curl_off_t to_send, curl_off_t sent)
{
    (void)to_receive, (void)received, (void)to_send, (void)sent;
    struct error reported_by_pause;
    return !sink_check_lock(context, &reported_by_pause);
}

static bool open_webhook(struct sink *sink, struct error *err)
{
    struct webhook *webhook = webhook_of(sink);
    const struct settings *settings = sink->request.settings;
    if (!decode_secret(webhook, err) || !parse_url(sink, err))
        return false;
    if (settings->webhook_authorization && strpbrk(settings->webhook_authorization, "\r\n"))
        return error_set(err, ERR_BAD_SETTING, "write it on one line",
                         "ROWCAST_WEBHOOK_AUTHORIZATION holds a line break");

    CURL *curl = webhook->curl = curl_easy_init();
    if (!curl)
        return error_set(err, ERR_FAILED, NULL, "libcurl cannot start");
    curl_easy_setopt(curl, CURLOPT_URL, sink->request.target);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "rowcast/" ROWCAST_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REQUEST_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, webhook->problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard_answer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, sink);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    if (settings->webhook_tls.ca) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->webhook_tls.ca);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, settings->webhook_tls.cert);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, settings->webhook_tls.key);

    webhook->batch_bytes = FIRST_BATCH_BYTES;
    return true;
}

/* As many whole lines as the batch size allows, and at least one. */
static struct json_span next_batch(const struct webhook *webhook, struct json_span text)
{
    if (text.len <= webhook->batch_bytes)
        return text;
    const char *end = memrchr(text.at, '\n', webhook->batch_bytes);
    if (!end)
        end = memchr(text.at, '\n', text.len);
    return (struct json_span){text.at, (size_t)(end + 1 - text.at)};
}

/* The id is a digest of the events, so a receiver that passes over a known id loses none. */
static void build_body(struct webhook *webhook, struct json_span batch)
{
    XXH128_hash_t digest = XXH3_128bits(batch.at, batch.len);
    (void)snprintf(webhook->id, sizeof webhook->id, "msg_%016" PRIx64 "%016" PRIx64,
                   (uint64_t)digest.high64, (uint64_t)digest.low64);

    char now[sizeof "2000-01-01T00:00:00Z"];
    (void)strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));

    struct buf *body = &webhook->body;
    buf_truncate(body, 0);
    json_begin_object(body, NULL);
    json_put_text(body, "type", "rowcast.changes");
    json_put_text(body, "timestamp", now);
    json_begin_array(body, "data");
    while (batch.len) {
        struct json_span line = sink_take_line(&batch);
        json_put_raw_len(body, NULL, line.at, line.len);
    }
    json_end_array(body);
    json_end_object(body);
}

static void add_header(struct curl_slist **headers, const char *start, const char *value)
{
    struct buf header = {0};
    buf_printf(&header, "%s%s", start, value);
    *headers = curl_slist_append(*headers, header.data);
    buf_fini(&header);
}

/* Receivers refuse an old timestamp, so each attempt is signed anew. */
static struct curl_slist *sign(const struct webhook *webhook)
{
    char timestamp[24];
    (void)snprintf(timestamp, sizeof timestamp, "%" PRId64, (int64_t)time(NULL));

    struct buf content = {0};
    buf_printf(&content, "%s.%s.", webhook->id, timestamp);
    buf_add(&content, webhook->body.data, webhook->body.len);
    unsigned char mac[EVP_MAX_MD_SIZE];
    unsigned mac_len = 0;
    HMAC(EVP_sha256(), webhook->key, webhook->key_len, (unsigned char *)content.data, content.len,
         mac, &mac_len);
    buf_fini(&content);
    char signature[2 * EVP_MAX_MD_SIZE];
    EVP_EncodeBlock((unsigned char *)signature, mac, (int)mac_len);

    struct curl_slist *headers = NULL;
    const char *authorization = webhook->sink.request.settings->webhook_authorization;
    add_header(&headers, "Content-Type: ", "application/json");
    add_header(&headers, "Expect:", ""); /* libcurl would wait for a 100 before a large body */
    add_header(&headers, "webhook-id: ", webhook->id);
    add_header(&headers, "webhook-timestamp: ", timestamp);
    add_header(&headers, "webhook-signature: v1,", signature);
    if (authorization)
        add_header(&headers, "Authorization: ", authorization);
    return headers;
}

/* The answer's status, or 0 with the reason in `problem`. */
static long post(struct webhook *webhook)
{
    CURL *curl = webhook->curl;
    struct curl_slist *headers = sign(webhook);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)webhook->body.len);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, webhook->body.data);
    CURLcode outcome = curl_easy_perform(curl);
    curl_slist_free_all(headers);

    /* A receiver may answer 413 and hang up before it has been sent everything. */
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200) {
        (void)snprintf(webhook->problem, sizeof webhook->problem, "it answered %ld%s", status,
                       status / 100 == 3 ? ", and redirects are not followed" : "");
        return status;
    }

    /* libcurl's own text for these has the time taken in it, so the log would repeat it for ever.
     */
    if (!*webhook->problem || outcome == CURLE_COULDNT_CONNECT ||
        outcome == CURLE_OPERATION_TIMEDOUT)
        (void)snprintf(webhook->problem, sizeof webhook->problem, "%s",
                       curl_easy_strerror(outcome));
    return 0;
}

/* Waits for the longer of `backoff_ms`, less some jitter, and what Retry-After asks for. */
static bool pause_before_retry(struct webhook *webhook, int64_t backoff_ms, struct error *err)
{
    struct sink *sink = &webhook->sink;
    curl_off_t asked_s = 0;
    curl_easy_getinfo(webhook->curl, CURLINFO_RETRY_AFTER, &asked_s);
    if (asked_s > LONGEST_RETRY_AFTER_S)
        asked_s = LONGEST_RETRY_AFTER_S;
    int64_t pause_ms = backoff_ms - (int64_t)(random_u64() % (uint64_t)(backoff_ms / 2));
    if (asked_s > 0 && asked_s * 1000 > pause_ms)
        pause_ms = asked_s * 1000;

    for (int64_t end_us = clock_us() + pause_ms * 1000; clock_us() < end_us;) {
        if (*sink->request.stopping)
            return error_set(err, ERR_UNAVAILABLE, NULL, "%s: %s", sink->name, webhook->problem);
        if (!sink_check_lock(sink, err))
            return false;
        poll(NULL, 0, SINK_WAIT_MS / 2);
    }
    return true;
}

/* Repeats the request until it is accepted or, with `*too_large` set, never can be. */
static bool deliver_body(struct webhook *webhook, bool *too_large, struct error *err)
{
    for (int64_t backoff_ms = FIRST_PAUSE_MS;;) {
        long status = post(webhook);
        *too_large = status == HTTP_CONTENT_TOO_LARGE;
        if (status / 100 == 2 || *too_large)
            return true;

        if (!sink_check_lock(&webhook->sink, err))
            return false;
        sink_note_retry(&webhook->sink, webhook->problem);
        if (!pause_before_retry(webhook, backoff_ms, err))
            return false;
        backoff_ms = backoff_ms * 2 < LONGEST_PAUSE_MS ? backoff_ms * 2 : LONGEST_PAUSE_MS;
    }
}

static bool write_webhook(struct sink *sink, const char *text, size_t len, struct error *err)
{
    struct webhook *webhook = webhook_of(sink);
    for (struct json_span rest = {text, len}; rest.len;) {
        struct json_span batch = next_batch(webhook, rest);
        bool too_large;
        build_body(webhook, batch);
        if (!deliver_body(webhook, &too_large, err))
            return false;

        if (!too_large) {
            sink_note_delivery(sink);
            rest = (struct json_span){rest.at + batch.len, rest.len - batch.len};
            continue;
        }

        webhook->batch_bytes = batch.len / 2;
        struct json_span first = sink_take_line(&batch);
        if (!batch.len)
            return sink_refuse_event(sink, first, "it is too large (413)",
                                     "raise the receiver's limit on a request's body", true, err);
    }
    return true;
}

static void close_webhook(struct sink *sink)
{
    curl_easy_cleanup(webhook_of(sink)->curl);
    buf_fini(&webhook_of(sink)->body);
}

const struct sink_kind webhook_sink = {
    .size = sizeof(struct webhook),
    .open = open_webhook,
    .write = write_webhook,
    .close = close_webhook,
};
