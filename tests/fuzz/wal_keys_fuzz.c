/* A replication stream, as frames that each follow a byte with their length. */
#include "fuzz.h"

#include "cdc/wal/keys.h"
#include "db/replication.h"

static void ignore_wake(void *context, Oid table)
{
    (void)context;
    (void)table;
}

static bool read_frame(struct wal_keys *keys, const struct coverage *coverage, const char *data,
                       size_t len)
{
    struct replication_frame frame;
    uint64_t position;
    struct error err;
    return replication_frame_parse(&frame, data, len) && !frame.keepalive &&
           wal_keys_read(keys, coverage, frame.payload, frame.payload_len, &position, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct column a = {.name = "a"}, b = {.name = "b"}, *key[] = {&a, &b};
    const struct table tables[] = {{.oid = 1, .key = {key, 1}}, {.oid = 2, .key = {key, 2}}};
    struct covered entries[] = {{&tables[0], &tables[0], true, COVER_WAL, 0},
                                {&tables[1], &tables[1], true, COVER_WAL, 0}};
    const struct coverage coverage = {.entries = {.items = entries, .count = COUNT_OF(entries)}};
    struct backlog backlog = {.wake = ignore_wake};
    struct wal_keys keys = {.backlog = &backlog};
    for (size_t at = 0; at < size && data[at] < size - at; at += 1U + data[at])
        read_frame(&keys, &coverage, (const char *)data + at + 1, data[at]);
    wal_keys_reset(&keys);
    backlog_fini(&backlog);
    return 0;
}
