/*
 * Members of rooms on /live/v1. It takes these orders:
 *
 *   {"tokens","ports","roomSize"}     connects one member for each token, to the ports in turn
 *   {"join","public","presence"}      all join their rooms at once
 *   {"track","rate"}                  each tracks a state, until all see each other
 *   {"rate","seconds"}                the first member of each room in turn broadcasts 200 bytes
 */
#include "base/clock.h"
#include "link.h"
#include "talk.h"
#include "tally.h"

#include <inttypes.h>
#include <sys/epoll.h>

enum { PATIENCE_US = 30000000, GRACE_US = 3000000, PADDING_BYTES = 160 };

struct member {
    struct link link;
    struct crowd *crowd;
    bool is_upgraded;
    long present; /* how many it has been told of */
};

struct crowd {
    int poller;
    struct member *members;
    long count, room_size;
    long authenticated, joined, presence_messages, seeing_all;
    struct tally latency;
};

static long count_of(struct json_span message, const char *text)
{
    long count = 0;
    const char *end = message.at + message.len;
    for (const char *at = message.at; (at = memmem(at, (size_t)(end - at), text, strlen(text)));
         at++)
        count++;
    return count;
}

/* The payload starts with the time of sending. */
static void hear(struct member *member, struct json_span message, int64_t now_us)
{
    struct crowd *crowd = member->crowd;
    struct json_span type = json_span_member(message, "type");
    if (json_span_is(type, "broadcast")) {
        const char *stamp = memchr(message.at, '[', message.len);
        tally_add(&crowd->latency, now_us - strtoll(stamp + 1, NULL, 10));
    } else if (json_span_is(type, "patch") || json_span_is(type, "rows")) {
        crowd->presence_messages++;
        member->present += count_of(message, "\"state\"");
        crowd->seeing_all += member->present == crowd->room_size;
    } else if (json_span_is(type, "error") || json_span_is(type, "refused")) {
        talk_die("%.*s", (int)message.len, message.at);
    }
    crowd->authenticated += json_span_is(type, "authenticated");
    crowd->joined += json_span_is(type, "joined");
}

static void on_readable(struct watch *watch)
{
    struct member *member = CONTAINER_OF(watch, struct member, link.watch);
    if (!link_fill(&member->link))
        talk_die("the server closed a socket");

    struct json_span message;
    if (!member->is_upgraded)
        member->is_upgraded = link_take_head(&member->link, &message);
    int64_t now_us = clock_us();
    while (member->is_upgraded && link_take_message(&member->link, &message))
        hear(member, message, now_us);
}

static void await_count(struct crowd *crowd, const long *count, long wanted)
{
    for (int64_t deadline = clock_us() + PATIENCE_US; *count < wanted;
         watch_poll(crowd->poller, 10))
        if (clock_us() > deadline)
            talk_die("only %ld of %ld were answered", *count, wanted);
}

PRINTF_LIKE(2) static void say(struct member *member, const char *format, ...)
{
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    link_send_message(&member->link, text.data);
    buf_fini(&text);
}

static void connect_member(struct crowd *crowd, long number, int port, const char *token)
{
    static const char upgrade[] =
        "GET /live/v1 HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    struct member *member = &crowd->members[number];
    *member = (struct member){.link.watch.on_readable = on_readable, .crowd = crowd};
    link_open(&member->link, crowd->poller, port);
    link_write(&member->link, upgrade, strlen(upgrade));
    while (!member->is_upgraded)
        watch_poll(crowd->poller, 10);
    say(member, "{\"type\":\"auth\",\"token\":\"%s\"}", token);
}

static json_t *connect_all(struct crowd *crowd, const json_t *order)
{
    const json_t *ports = json_object_get(order, "ports"),
                 *tokens = json_object_get(order, "tokens");
    crowd->count = (long)json_array_size(tokens);
    crowd->room_size = (long)order_number(order, "roomSize");
    crowd->members = mem_resize(NULL, (size_t)crowd->count, sizeof *crowd->members);
    for (size_t i = 0; i < json_array_size(tokens); i++)
        connect_member(crowd, (long)i,
                       (int)json_integer_value(json_array_get(ports, i % json_array_size(ports))),
                       json_string_value(json_array_get(tokens, i)));
    await_count(crowd, &crowd->authenticated, crowd->count);
    return json_object();
}

/* How many of `rate` a second are due by now, up to `most`. */
static long due(int64_t started_us, double rate, long most)
{
    long count = 1 + (long)((double)(clock_us() - started_us) * rate / 1e6);
    return count < most ? count : most;
}

static json_t *join_all(struct crowd *crowd, const json_t *order)
{
    int64_t started_us = clock_us();
    bool tracks = order_flag(order, "presence");
    for (long i = 0; i < crowd->count; i++)
        say(&crowd->members[i],
            "{\"type\":\"join\",\"id\":\"r\",\"room\":\"room %ld\",\"public\":%s,\"presence\":%s}",
            i / crowd->room_size, order_flag(order, "public") ? "true" : "false",
            tracks ? "true" : "false");
    await_count(crowd, &crowd->joined, crowd->count);
    return json_pack("{sf}", "seconds", (double)(clock_us() - started_us) / 1e6);
}

static json_t *track_all(struct crowd *crowd, const json_t *order)
{
    int64_t started_us = clock_us();
    for (long sent = 0; sent < crowd->count; watch_poll(crowd->poller, 1))
        for (long end = due(started_us, order_number(order, "rate"), crowd->count); sent < end;
             sent++)
            say(&crowd->members[sent], "{\"type\":\"track\",\"id\":\"r\",\"state\":{}}");
    await_count(crowd, &crowd->seeing_all, crowd->count);
    return json_pack("{sIsf}", "messages", (json_int_t)crowd->presence_messages, "seconds",
                     (double)(clock_us() - started_us) / 1e6);
}

/* Each is stamped with the time at which it was due, so a generator that lags counts against us. */
static json_t *broadcast(struct crowd *crowd, const json_t *order)
{
    double rate = order_number(order, "rate");
    long total = (long)(rate * order_number(order, "seconds"));
    long rooms = crowd->count / crowd->room_size;
    crowd->latency = (struct tally){0};

    int64_t started_us = clock_us();
    for (long sent = 0; sent < total; watch_poll(crowd->poller, 1))
        for (long end = due(started_us, rate, total); sent < end; sent++)
            say(&crowd->members[sent % rooms * crowd->room_size],
                "{\"type\":\"broadcast\",\"id\":\"r\",\"event\":\"e\",\"payload\":[%" PRId64
                ",\"%0*d\"]}",
                started_us + (int64_t)((double)sent * 1e6 / rate), PADDING_BYTES, 0);

    uint64_t expected = (uint64_t)(total * (crowd->room_size - 1));
    for (int64_t deadline = clock_us() + GRACE_US;
         crowd->latency.count < expected && clock_us() < deadline;)
        watch_poll(crowd->poller, 10);
    crowd->latency.missing = expected - crowd->latency.count;
    return json_pack("{so}", "latency", tally_describe(&crowd->latency));
}

int main(void)
{
    static struct crowd crowd;
    crowd.poller = epoll_create1(0);
    for (json_t *order; (order = talk_listen()); json_decref(order)) {
        if (json_object_get(order, "tokens"))
            talk_answer(connect_all(&crowd, order));
        else if (order_flag(order, "join"))
            talk_answer(join_all(&crowd, order));
        else if (order_flag(order, "track"))
            talk_answer(track_all(&crowd, order));
        else
            talk_answer(broadcast(&crowd, order));
    }
    return 0;
}
