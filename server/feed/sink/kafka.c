/*
 * Produces each change to the topic PREFIX.schema.table, in Debezium's conventions: the primary key
 * is the message's key, a tombstone follows each delete, and the two halves of a changed key name
 * each other in headers.
 *
 * librdkafka queues, batches and retries on its own threads, for ever. Its idempotent producer
 * keeps each partition in order through those retries, and stops altogether rather than deliver a
 * message that follows a refused one. A restart repeats what came after the stored position, so
 * delivery is at least once.
 */
#include "base/hash.h"
#include "base/text.h"
#include "feed/events.h"
#include "feed/sink/kafka_tail.h"
#include "feed/sink/sink.h"

#include <ctype.h>
#include <sys/param.h>
#include <syslog.h>

enum {
    LONGEST_TOPIC_BYTES = 249,
    METADATA_TIMEOUT_MS = 1000,
    MAX_METADATA_TIMEOUT_MS = 16000,
    READ_RETRY_MS = 1000,
    LAST_REPORTS_MS = 2000
};

struct property {
    const char *name, *value;
};

static const struct property defaults[] = {
    {"client.id", "rowcast"},
    {"partitioner", "murmur2_random"}, /* Java's, so that other producers agree on partitions */
    {"queue.buffering.max.kbytes", "32768"},
    {"reconnect.backoff.max.ms", "2000"},
};

/* The guarantees above rest on these, so the user's properties cannot change them. */
static const struct property fixed[] = {
    {"enable.idempotence", "true"}, {"enable.gapless.guarantee", "true"},
    {"message.timeout.ms", "0"},    {"delivery.report.only.error", "true"},
    {"transactional.id", NULL}, /* unset: with one, messages would need a transaction */
};

struct topic {
    rd_kafka_topic_t *handle;
    const char *table; /* for messages */
    UT_hash_handle hh; /* by record_table_key() */
};

struct kafka {
    struct sink sink;
    rd_kafka_t *producer;
    const char *prefix;
    struct topic *topics;
    struct buf table_key;

    rd_kafka_resp_err_t refusal; /* the first that a broker gave */
    struct buf refused;          /* the largest event that got it: a batch is refused as a whole */
    bool unacknowledged;
};

static struct kafka *kafka_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct kafka, sink);
}

/* librdkafka calls this and on_error() from rd_kafka_poll() and rd_kafka_flush(). */
static void on_failed_delivery(rd_kafka_t *producer, const rd_kafka_message_t *message,
                               void *context)
{
    (void)producer;
    struct kafka *kafka = context;
    if (message->err == RD_KAFKA_RESP_ERR__PURGE_QUEUE ||
        message->err == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT)
        return;

    if (!kafka->refusal)
        kafka->refusal = message->err;
    if (message->err == kafka->refusal && message->len > kafka->refused.len) {
        buf_truncate(&kafka->refused, 0);
        buf_add(&kafka->refused, message->payload, message->len);
    }
}

static void on_error(rd_kafka_t *producer, int code, const char *reason, void *context)
{
    (void)producer;
    struct kafka *kafka = context;
    log_write(LEVEL_DEBUG, "librdkafka: %s", reason);

    /* The reason ends with the time taken, which would make each repeat look new. */
    char *cause = mem_strdup(reason);
    char *timing = strstr(cause, " (after ");
    if (timing)
        *timing = '\0';

    /* One broker of several that hangs up is routine. The others say what to mend. */
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN && !kafka->sink.logged.len)
        sink_note_retry(&kafka->sink, "no broker can be reached (check the address, and "
                                      "security.protocol in ROWCAST_KAFKA_PROPERTIES)");
    else if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
        kafka->sink.request.status->retries++;
    else if (code != RD_KAFKA_RESP_ERR__TRANSPORT && code != RD_KAFKA_RESP_ERR__FATAL)
        sink_note_retry(&kafka->sink, cause);
    free(cause);
}

static void on_log(const rd_kafka_t *producer, int level, const char *facility, const char *text)
{
    (void)producer;

    /* on_error() hears of failures too, and a note on a fixed property is no use to the user. */
    bool is_noise = strcmp(facility, "FAIL") == 0 || strstr(text, "enable.gapless.guarantee");
    log_write(level <= LOG_WARNING && !is_noise ? LEVEL_WARNING : LEVEL_DEBUG, "librdkafka: %s",
              text);
}

/* librdkafka quotes a wrong value. If lines have run together, that holds the later ones too. */
static bool refuse_properties(const char *problem, struct error *err)
{
    size_t len = strcspn(problem, "=");
    bool is_cut = len && problem[len] && !strchr("<>", problem[len - 1]);
    return error_set(err, ERR_BAD_SETTING,
                     "give each name=value a line that ends in LF or CRLF, and see librdkafka's "
                     "CONFIGURATION.md",
                     "ROWCAST_KAFKA_PROPERTIES: %.*s%s", (int)(is_cut ? len : strlen(problem)),
                     problem, is_cut ? "=…" : "");
}

static bool set_property(rd_kafka_conf_t *conf, struct property property, struct error *err)
{
    char problem[256];
    return rd_kafka_conf_set(conf, property.name, property.value, problem, sizeof problem) ==
               RD_KAFKA_CONF_OK ||
           refuse_properties(problem, err);
}

static bool set_properties(rd_kafka_conf_t *conf, const struct property *properties, size_t count,
                           struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!set_property(conf, properties[i], err))
            return false;
    return true;
}

/* One `name=value` a line, as in the files that Kafka's own tools read. */
static bool set_user_properties(struct sink *sink, rd_kafka_conf_t *conf, struct error *err)
{
    const char *text = sink->request.settings->kafka_properties;
    char *rest = text ? arena_strdup(&sink->arena, text) : NULL;
    bool names_protocol = false, expects_security = false;
    for (int number = 1; rest; number++) {
        char *value = text_trim(strsep(&rest, "\n"));
        if (!*value || *value == '#')
            continue;

        char *name = text_trim(strsep(&value, "="));
        /* librdkafka quotes an unknown name, which in `name: secret=` would hold the secret. */
        if (!value || strpbrk(name, ": \t"))
            return error_set(err, ERR_BAD_SETTING, "write one name=value on each line",
                             "line %d of ROWCAST_KAFKA_PROPERTIES is not name=value", number);
        if (!set_property(conf, (struct property){name, text_trim(value)}, err))
            return false;
        names_protocol |= strcmp(name, "security.protocol") == 0;
        expects_security |= text_starts_with(name, "ssl.") || text_starts_with(name, "sasl.");
    }

    /* librdkafka would ignore those properties, and send the rows in the clear. */
    return names_protocol || !expects_security ||
           error_set(
               err, ERR_BAD_SETTING, "add security.protocol=SASL_SSL, or SSL for TLS alone",
               "ROWCAST_KAFKA_PROPERTIES has ssl or sasl properties but no security.protocol");
}

/*
 * A character that Kafka does not allow becomes `_`, as in Debezium. Outside ASCII each byte's
 * number follows, or all names of one length in another script would be the same.
 */
static const char *topic_name(struct kafka *kafka, const char *table)
{
    struct buf name = {0};
    buf_printf(&name, "%s.", kafka->prefix);
    for (const unsigned char *c = (const unsigned char *)table; *c; c++)
        if (*c >= 0x80)
            buf_printf(&name, "_%02x", *c);
        else
            buf_add_char(&name, (char)(isalnum(*c) || *c == '.' || *c == '-' ? *c : '_'));
    return arena_take(&kafka->sink.arena, &name);
}

/* The topic of the table in `table_key`. */
static struct topic *find_topic(struct kafka *kafka, struct error *err)
{
    struct arena *arena = &kafka->sink.arena;
    const struct buf *key = &kafka->table_key;
    struct topic *topic;
    HASH_FIND(hh, kafka->topics, key->data, key->len, topic);
    if (topic)
        return topic;

    topic = ARENA_NEW(arena, struct topic, 1);
    topic->table = arena_printf(arena, "%s.%s", key->data, key->data + strlen(key->data) + 1);
    const char *name = topic_name(kafka, topic->table);
    if (strlen(name) > LONGEST_TOPIC_BYTES ||
        !(topic->handle = rd_kafka_topic_new(kafka->producer, name, NULL))) {
        error_fill(err, ERR_FAILED, "a topic's name has at most 249 characters",
                   "%s cannot have the topic %s", topic->table, name);
        return NULL;
    }
    const char *kept = arena_copy(arena, key->data, key->len);
    HASH_ADD_KEYPTR(hh, kafka->topics, kept, key->len, topic);
    return topic;
}

/* In a shared topic, compaction would let one table's rows replace the other's. */
static bool open_topics(struct kafka *kafka, struct error *err)
{
    const struct sink_request *request = &kafka->sink.request;
    for (size_t i = 0; i < request->table_count; i++) {
        sink_table_key_of(&kafka->table_key, &request->tables[i]);
        const struct topic *topic = find_topic(kafka, err);
        if (!topic)
            return false;

        for (const struct topic *other = kafka->topics; other != topic; other = other->hh.next)
            if (other->handle == topic->handle)
                return error_set(err, ERR_FAILED, "give one of them a feed with another prefix",
                                 "%s and %s would share the topic %s", other->table, topic->table,
                                 rd_kafka_topic_name(topic->handle));
    }
    return true;
}

static bool open_kafka(struct sink *sink, struct error *err)
{
    struct kafka *kafka = kafka_of(sink);
    struct broker_url url;
    if (!sink_parse_broker_url(sink, &url, err))
        return false;
    if (strchr(url.servers, '@'))
        return error_set(err, ERR_BAD_SETTING, "put them in ROWCAST_KAFKA_PROPERTIES",
                         "a kafka:// URL takes no credentials");
    sink->name = arena_printf(&sink->arena, "Kafka at %s", url.hosts);
    kafka->prefix = url.prefix;

    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_opaque(conf, kafka);
    rd_kafka_conf_set_dr_msg_cb(conf, on_failed_delivery);
    rd_kafka_conf_set_error_cb(conf, on_error);
    rd_kafka_conf_set_log_cb(conf, on_log);
    bool configured = set_properties(conf, defaults, COUNT_OF(defaults), err) &&
                      set_user_properties(sink, conf, err) &&
                      set_properties(conf, fixed, COUNT_OF(fixed), err) &&
                      set_property(conf, (struct property){"bootstrap.servers", url.hosts}, err);

    char problem[256];
    if (configured &&
        !(kafka->producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, problem, sizeof problem)))
        refuse_properties(problem, err);
    if (!kafka->producer)
        rd_kafka_conf_destroy(conf);
    return kafka->producer && open_topics(kafka, err);
}

static bool refuse(struct kafka *kafka, struct json_span line, rd_kafka_resp_err_t refusal,
                   bool can_skip, struct error *err)
{
    if (refusal != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
        return sink_refuse_event(&kafka->sink, line, rd_kafka_err2str(refusal),
                                 "see that the topic exists and takes this login's messages",
                                 can_skip, err);
    return sink_refuse_event(&kafka->sink, line, "it is too large",
                             "raise the topic's limit and ROWCAST_KAFKA_PROPERTIES' "
                             "message.max.bytes alike",
                             can_skip, err);
}

/* Fails if a message was refused, or the producer has stopped. */
static bool check_producer(struct kafka *kafka, struct error *err)
{
    char problem[256];
    bool stopped = rd_kafka_fatal_error(kafka->producer, problem, sizeof problem);
    if (!stopped && !kafka->refusal)
        return true;

    /* The report that says why may still be on its way. */
    rd_kafka_flush(kafka->producer, LAST_REPORTS_MS);
    switch (kafka->refusal) {
    case RD_KAFKA_RESP_ERR_NO_ERROR:
        return error_set(err, ERR_UNAVAILABLE, NULL, "%s: %s", kafka->sink.name, problem);
    case RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER:
    case RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID:
    case RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH:
        /* The broker has lost track of this producer. A new one mends that. */
        return error_set(err, ERR_UNAVAILABLE, NULL, "%s: %s", kafka->sink.name,
                         rd_kafka_err2str(kafka->refusal));
    default:
        if (!kafka->refused.len)
            return error_set(err, ERR_FAILED, "nothing is lost: the next start repeats it",
                             "%s does not take a tombstone: %s", kafka->sink.name,
                             rd_kafka_err2str(kafka->refusal));
        return refuse(kafka, (struct json_span){kafka->refused.data, kafka->refused.len},
                      kafka->refusal, false, err);
    }
}

static bool sync_kafka(struct sink *sink, struct error *err)
{
    struct kafka *kafka = kafka_of(sink);
    while (rd_kafka_flush(kafka->producer, SINK_WAIT_MS) != RD_KAFKA_RESP_ERR_NO_ERROR)
        if (!check_producer(kafka, err) || !sink_check_lock(sink, err))
            return false;
    if (!check_producer(kafka, err))
        return false;

    if (kafka->unacknowledged)
        sink_note_delivery(sink);
    kafka->unacknowledged = false;
    return true;
}

struct message {
    const struct topic *topic;
    int32_t partition;
    struct json_span line, key;
    bool is_tombstone;
    const char *header; /* the name under which it carries `other_key`, or NULL */
    struct json_span other_key;
};

static rd_kafka_resp_err_t enqueue(struct kafka *kafka, const struct message *message)
{
    rd_kafka_headers_t *headers = message->header ? rd_kafka_headers_new(1) : NULL;
    if (headers)
        rd_kafka_header_add(headers, message->header, -1, message->other_key.at,
                            (ssize_t)message->other_key.len);

    struct json_span value = message->is_tombstone ? (struct json_span){0} : message->line;
    rd_kafka_resp_err_t outcome = rd_kafka_producev(
        kafka->producer, RD_KAFKA_V_RKT(message->topic->handle),
        RD_KAFKA_V_PARTITION(message->partition), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_KEY(message->key.at, message->key.len),
        RD_KAFKA_V_VALUE((void *)value.at, value.len), RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_END);
    if (outcome && headers)
        rd_kafka_headers_destroy(headers);
    return outcome;
}

static bool produce(struct kafka *kafka, const struct message *message, struct error *err)
{
    rd_kafka_resp_err_t outcome = enqueue(kafka, message);
    if (outcome == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
        if (!sync_kafka(&kafka->sink, err))
            return false;
        outcome = enqueue(kafka, message);
    }
    if (outcome == RD_KAFKA_RESP_ERR__QUEUE_FULL)
        return sink_refuse_event(&kafka->sink, message->line, "it is too large",
                                 "raise queue.buffering.max.kbytes in ROWCAST_KAFKA_PROPERTIES",
                                 true, err);
    if (outcome)
        return sync_kafka(&kafka->sink, err) && refuse(kafka, message->line, outcome, true, err);
    return kafka->unacknowledged = true;
}

/* Asks a broker about the topic, or with NULL about those in use. -1 if none answers. */
static int ask_partition_count(struct kafka *kafka, rd_kafka_topic_t *topic, int timeout_ms)
{
    const struct rd_kafka_metadata *metadata;
    if (rd_kafka_metadata(kafka->producer, false, topic, &metadata, timeout_ms))
        return -1;

    int count = metadata->topic_cnt ? metadata->topics[0].partition_cnt : 0;
    rd_kafka_metadata_destroy(metadata);
    return count;
}

/* Waits until a broker knows of at least `least`. A topic that does not exist has none. */
static bool count_partitions(struct kafka *kafka, const struct topic *topic, int least, int *count,
                             struct error *err)
{
    int timeout_ms = METADATA_TIMEOUT_MS;
    while ((*count = ask_partition_count(kafka, topic->handle, timeout_ms)) < least) {
        timeout_ms = MIN(2 * timeout_ms, MAX_METADATA_TIMEOUT_MS); /* the brokers may be slow */
        rd_kafka_poll(kafka->producer, SINK_WAIT_MS);
        if (!kafka->sink.logged.len)
            sink_note_retry(&kafka->sink, "the partitions of a topic are not known");
        if (!check_producer(kafka, err) || !sink_check_lock(&kafka->sink, err))
            return false;
    }
    return true;
}

/*
 * A truncate concerns every key, and only within a partition is there an order. A compacted topic
 * refuses a message without a key, so it has its event's: JSON's null, which no row can have.
 *
 * Earlier messages may still wait for the partitioner, and one that names its partition would
 * overtake them. So those are delivered first.
 */
static bool produce_truncate(struct kafka *kafka, struct message message, struct error *err)
{
    int count;
    message.key = json_span_of("null");
    bool ok =
        sync_kafka(&kafka->sink, err) && count_partitions(kafka, message.topic, 1, &count, err);
    for (message.partition = 0; ok && message.partition < count; message.partition++)
        ok = produce(kafka, &message, err);
    return ok;
}

static const struct topic *topic_of(struct kafka *kafka, const struct record *event,
                                    struct error *err)
{
    return record_table_key(&kafka->table_key, event, err) ? find_topic(kafka, err) : NULL;
}

static bool produce_change(struct kafka *kafka, const struct record *event, struct message message,
                           struct error *err)
{
    message.topic = topic_of(kafka, event, err);
    message.partition = RD_KAFKA_PARTITION_UA;
    message.key = event->key;
    if (!message.topic)
        return false;
    if (event->op == OP_TRUNCATE)
        return produce_truncate(kafka, message, err);
    if (!produce(kafka, &message, err))
        return false;

    message.is_tombstone = true;
    return event->op != OP_DELETE || produce(kafka, &message, err);
}

static bool write_kafka(struct sink *sink, const char *text, size_t len, struct error *err)
{
    struct kafka *kafka = kafka_of(sink);
    struct json_span old_key = {0};
    for (struct json_span rest = {text, len}; rest.len;) {
        struct message message = {.line = sink_take_line(&rest)};
        struct record event;
        if (!record_parse(&event, message.line.at, message.line.len, err))
            return false;
        if (!sink_is_change(&event))
            continue;

        /* A changed key is a delete in a slot of its own, and an insert in the same flush. */
        if (old_key.len) {
            message.header = "__debezium.oldkey";
            message.other_key = old_key;
            old_key = (struct json_span){0};
        } else if (event.position.index % SLOTS_PER_CHANGE == SLOT_OLD_KEY && rest.len) {
            struct json_span ahead = rest;
            message.header = "__debezium.newkey";
            message.other_key = json_span_member(sink_take_line(&ahead), "key");
            old_key = event.key;
        }
        if (!produce_change(kafka, &event, message, err))
            return false;
    }

    rd_kafka_poll(kafka->producer, 0);

    /* Brokers close idle connections, and a quiet feed has no delivery to show that they are up. */
    if (sink->logged.len && !kafka->unacknowledged &&
        ask_partition_count(kafka, NULL, METADATA_TIMEOUT_MS) >= 0)
        sink_note_delivery(sink);
    return check_producer(kafka, err);
}

/* It waits out an outage, but not a refusal: a login that may only write is common. */
static bool read_tails(struct kafka *kafka, const struct kafka_partition *partitions, size_t count,
                       struct position *newest, struct error *err)
{
    struct sink *sink = &kafka->sink;
    struct error unread;
    while (!kafka_tail_read(kafka->producer, partitions, count, &sink->request.stored, newest,
                            &unread)) {
        if (unread.code != ERR_UNAVAILABLE) {
            log_failure(LEVEL_WARNING, "cannot check Kafka for changes that a restore has undone",
                        &unread);
            break;
        }
        sink_note_retry(sink, unread.message);
        rd_kafka_poll(kafka->producer, READ_RETRY_MS);
        if (!sink_check_lock(sink, err))
            return false;
    }
    sink_note_delivery(sink);
    return true;
}

static bool find_newest(struct sink *sink, struct position *newest, struct error *err)
{
    struct kafka *kafka = kafka_of(sink);
    VEC(struct kafka_partition) partitions = {0};
    bool ok = true;
    for (const struct topic *topic = kafka->topics; ok && topic; topic = topic->hh.next) {
        int count;
        ok = count_partitions(kafka, topic, 0, &count, err);
        for (int32_t number = 0; number < count; number++)
            VEC_PUSH(&partitions,
                     (struct kafka_partition){rd_kafka_topic_name(topic->handle), number});
    }

    ok = ok && read_tails(kafka, partitions.items, partitions.count, newest, err);
    VEC_FINI(&partitions);
    return ok;
}

static void close_kafka(struct sink *sink)
{
    struct kafka *kafka = kafka_of(sink);
    for (struct topic *topic = kafka->topics; topic; topic = topic->hh.next)
        rd_kafka_topic_destroy(topic->handle);
    HASH_CLEAR(hh, kafka->topics);

    if (kafka->producer) {
        rd_kafka_purge(kafka->producer, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_poll(kafka->producer, 0);
        rd_kafka_destroy(kafka->producer);
    }
    buf_fini(&kafka->table_key);
    buf_fini(&kafka->refused);
}

const struct sink_kind kafka_sink = {
    .size = sizeof(struct kafka),
    .open = open_kafka,
    .write = write_kafka,
    .sync = sync_kafka,
    .find_newest = find_newest,
    .close = close_kafka,
};
