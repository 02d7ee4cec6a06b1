#include "feed/sink/kafka_tail.h"

#include "base/log.h"
#include "base/mem.h"
#include "feed/record.h"

#include <assert.h>

/* The very last message may be a tombstone, which has no position. */
enum { MESSAGES_PER_PARTITION = 2, SILENCE_MS = 10000 };

static void on_log(const rd_kafka_t *consumer, int level, const char *facility, const char *text)
{
    (void)consumer, (void)level, (void)facility;
    log_write(LEVEL_DEBUG, "librdkafka: %s", text);
}

/* It joins no group, so it needs no more than the right to read the topics. */
static rd_kafka_t *consumer_like(rd_kafka_t *producer, struct error *err)
{
    static const char *const properties[][2] = {
        {"group.id", NULL},
        {"enable.partition.eof", "true"},
        {"auto.offset.reset", "earliest"}, /* retention may have left fewer messages */
        {"fetch.wait.max.ms", "10"},
    };
    char problem[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_dup(rd_kafka_conf(producer));
    rd_kafka_conf_set_log_cb(conf, on_log);
    rd_kafka_conf_set_error_cb(conf, NULL);
    /* librdkafka sets up its own token refresh only where it finds none from the producer. */
    rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, NULL);
    for (size_t i = 0; i < COUNT_OF(properties); i++) {
        rd_kafka_conf_res_t outcome =
            rd_kafka_conf_set(conf, properties[i][0], properties[i][1], problem, sizeof problem);
        assert(outcome == RD_KAFKA_CONF_OK);
    }

    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, problem, sizeof problem);
    if (!consumer) {
        rd_kafka_conf_destroy(conf);
        error_fill(err, ERR_FAILED, NULL, "%s", problem);
    }
    return consumer;
}

/* Other programs may write to the same topics. */
static void note_message(const rd_kafka_message_t *message, const struct position *history,
                         struct position *newest)
{
    struct record event;
    struct error foreign;
    if (message->len && record_parse(&event, message->payload, message->len, &foreign) &&
        position_same_history(&event.position, history) &&
        event.position.stamp_us > newest->stamp_us)
        *newest = event.position;
}

/* It does not wait for the partition's end, which another program may keep moving. */
static rd_kafka_resp_err_t read_partition(rd_kafka_topic_t *topic, int32_t partition,
                                          const struct position *history, struct position *newest)
{
    rd_kafka_resp_err_t failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    for (int i = 0; i < MESSAGES_PER_PARTITION && !failure; i++) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, partition, SILENCE_MS);
        if (!message)
            return RD_KAFKA_RESP_ERR__TIMED_OUT;
        failure = message->err;
        if (!failure)
            note_message(message, history, newest);
        rd_kafka_message_destroy(message);
    }
    return failure == RD_KAFKA_RESP_ERR__PARTITION_EOF ? RD_KAFKA_RESP_ERR_NO_ERROR : failure;
}

bool kafka_tail_read(rd_kafka_t *producer, const struct kafka_partition *partitions, size_t count,
                     const struct position *history, struct position *newest, struct error *err)
{
    if (!count)
        return true;
    rd_kafka_t *consumer = consumer_like(producer, err);
    if (!consumer)
        return false;

    rd_kafka_topic_t **topics = mem_alloc(count * sizeof(rd_kafka_topic_t *));
    for (size_t i = 0; i < count; i++) {
        topics[i] = rd_kafka_topic_new(consumer, partitions[i].topic, NULL);
        assert(topics[i]); /* the producer has taken the same name */
        int failed = rd_kafka_consume_start(topics[i], partitions[i].number,
                                            RD_KAFKA_OFFSET_TAIL(MESSAGES_PER_PARTITION));
        assert(!failed);
    }

    bool ok = true, is_transient = false;
    for (size_t i = 0; i < count && !is_transient; i++) {
        rd_kafka_resp_err_t failure =
            read_partition(topics[i], partitions[i].number, history, newest);
        is_transient = failure && failure != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
        if (failure)
            ok = error_set(err, is_transient ? ERR_UNAVAILABLE : ERR_FAILED,
                           "let the login read the feed's topics", "%s cannot be read: %s",
                           partitions[i].topic, rd_kafka_err2str(failure));
    }

    for (size_t i = 0; i < count; i++) {
        rd_kafka_consume_stop(topics[i], partitions[i].number);
        rd_kafka_topic_destroy(topics[i]);
    }
    free(topics);
    rd_kafka_destroy(consumer);
    return ok;
}
