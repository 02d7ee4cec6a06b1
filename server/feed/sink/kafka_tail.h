/*
 * Reads back the last messages in a feed's Kafka topics. A restore takes a journal consumer's
 * position back with the data, and then only the topics can tell what had been delivered.
 */
#pragma once

#include "feed/position.h"

#include <librdkafka/rdkafka.h>

struct kafka_partition {
    const char *topic;
    int32_t number;
};

/*
 * Raises `*newest` to the position with the latest stamp among those in `history`'s journal. It
 * connects as `producer` does. It fails with ERR_FAILED if the login may not read some topics,
 * after reading the others, and with ERR_UNAVAILABLE on any other failure to read a partition.
 */
MUST_CHECK bool kafka_tail_read(rd_kafka_t *producer, const struct kafka_partition *partitions,
                                size_t count, const struct position *history,
                                struct position *newest, struct error *err);
