#include "audience.h"

#include "base/clock.h"
#include "base/hash.h"
#include "db/blocking.h"
#include "talk.h"

enum { CONNECTING_AT_ONCE = 200, SUBSCRIBE_PATIENCE_US = 60000000 };

void client_saw(struct client *client, uint32_t stamp, int64_t now_us)
{
    uint32_t distance = stamp - client->base;
    size_t slot = distance / client->stride;
    if (stamp < client->base || distance % client->stride || slot >= client->arrived_us.count ||
        client->arrived_us.items[slot])
        return;
    client->arrived_us.items[slot] = (uint32_t)(now_us - client->audience->step_start_us) | 1;
    if (slot == client->arrived_us.count - 1)
        client->audience->waiting--;
}

static void note_stamps(struct client *client, const struct news *news, int64_t now_us)
{
    VEC_EACH (entry, &news->entries)
        client_saw(client, entry->stamp, now_us);
}

static bool is_dropped(const struct news *news, uint64_t key)
{
    if (news->kind == NEWS_ROWS) {
        VEC_EACH (entry, &news->entries)
            if (entry->key == key)
                return false;
        return true;
    }
    VEC_EACH (dropped, &news->dropped)
        if (*dropped == key)
            return true;
    return false;
}

static void note_removals(struct client *client, const struct news *news, int64_t now_us)
{
    VEC_EACH (entry, &client->result)
        if (is_dropped(news, entry->key))
            client_saw(client, entry->stamp, now_us);
}

static void apply_patch(struct client *client, const struct news *news)
{
    size_t kept = 0;
    VEC_EACH (entry, &client->result)
        if (!is_dropped(news, entry->key))
            client->result.items[kept++] = *entry;
    client->result.count = kept;
    VEC_EACH (entry, &news->entries)
        VEC_PUSH(&client->result, *entry);

    /* From the back, so that each kept row moves once. */
    size_t to = client->result.count;
    for (size_t left = news->entries.count; left > 0;) {
        const struct entry *put = &news->entries.items[left - 1];
        if (put->index >= to || (put->index + 1 < to && kept == 0))
            talk_die("a patch has a bad index: %.500s", news->text.data);
        to--;
        left -= put->index == to;
        client->result.items[to] = put->index == to ? *put : client->result.items[--kept];
    }
}

static void apply(struct client *client, const struct news *news, int64_t now_us)
{
    struct audience *audience = client->audience;
    (audience->removals ? note_removals : note_stamps)(client, news, now_us);
    if (news->kind == NEWS_PATCH) {
        apply_patch(client, news);
        return;
    }
    if (news->kind == NEWS_ROWS)
        client->result.count = 0;
    VEC_EACH (entry, &news->entries)
        VEC_PUSH(&client->result, *entry);
    audience->subscribed += !client->subscribed;
    client->subscribed = true;
}

static bool finish_upgrade(struct client *client)
{
    struct json_span head;
    if (!link_take_head(&client->link, &head))
        return false;
    if (strncmp(head.at, "HTTP/1.1 101", strlen("HTTP/1.1 101")) != 0)
        talk_die("the server refused a websocket: %.500s", head.at);
    const json_t *hello = json_object_get(client->plan, "hello");
    for (size_t i = 0; i < json_array_size(hello); i++)
        link_send_message(&client->link, json_string_value(json_array_get(hello, i)));
    client->upgraded = true;
    return true;
}

static void on_readable(struct watch *watch)
{
    struct client *client = CONTAINER_OF(watch, struct client, link.watch);
    struct audience *audience = client->audience;
    if (!link_fill(&client->link))
        talk_die("the server closed a client's socket");
    if (!client->upgraded && !finish_upgrade(client))
        return;
    int64_t now_us = clock_us();
    for (struct json_span message; link_take_message(&client->link, &message);) {
        const struct news *news = news_read(&audience->reader, message);
        if (news->kind == NEWS_NONE)
            continue;
        audience->messages++;
        audience->bytes += message.len;
        apply(client, news, now_us);
    }
}

static void client_connect(struct client *client)
{
    const struct audience *audience = client->audience;
    int port = (int)order_number(audience->plan, "port");
    struct buf request = {0};
    buf_printf(&request,
               "GET %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nUpgrade: websocket\r\n"
               "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
               "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n%s\r\n",
               order_text(client->plan, "path"), port,
               audience->reader.protocol == PROTOCOL_GRAPHQL
                   ? "Sec-WebSocket-Protocol: graphql-ws\r\n"
                   : "");
    client->link.watch.on_readable = on_readable;
    link_open(&client->link, audience->poller, port);
    link_write(&client->link, request.data, request.len);
    buf_fini(&request);
}

static void audience_init(struct audience *audience, int poller, const json_t *plan)
{
    const json_t *clients = json_object_get(plan, "clients");
    const char *protocol = order_text(plan, "protocol");
    *audience = (struct audience){
        .poller = poller,
        .plan = plan,
        .reader.protocol = strcmp(protocol, "graphql") == 0    ? PROTOCOL_GRAPHQL
                           : strcmp(protocol, "supabase") == 0 ? PROTOCOL_SUPABASE
                                                               : PROTOCOL_LIVE,
        .removals = order_flag(plan, "removals"),
        .count = json_array_size(clients),
        .clients = mem_alloc(json_array_size(clients) * sizeof(struct client)),
    };
    for (size_t i = 0; i < audience->count; i++) {
        const json_t *client = json_array_get(clients, i);
        audience->clients[i] = (struct client){
            .audience = audience,
            .plan = client,
            .first = (uint32_t)order_number(client, "first"),
            .stride = (uint32_t)order_number(client, "stride"),
        };
    }
}

void audience_connect(struct audience *audience, int poller, const json_t *plan)
{
    audience_init(audience, poller, plan);
    if (!order_number(plan, "port"))
        return;
    int64_t deadline_us = clock_us() + SUBSCRIBE_PATIENCE_US;
    for (size_t opened = 0; audience->subscribed < audience->count; watch_poll(poller, 100)) {
        while (opened < audience->count && opened - audience->subscribed < CONNECTING_AT_ONCE)
            client_connect(&audience->clients[opened++]);
        if (clock_us() > deadline_us)
            talk_die("only %zu clients subscribed within a minute", audience->subscribed);
    }
}

void audience_expect(struct audience *audience, int64_t start_us, uint32_t first_write,
                     uint32_t count)
{
    audience->step_start_us = start_us;
    audience->waiting = audience->messages = audience->bytes = 0;
    for (size_t i = 0; i < audience->count; i++) {
        struct client *client = &audience->clients[i];
        uint32_t stride = client->stride;
        client->base = first_write + (client->first + stride - first_write % stride) % stride;
        client->arrived_us.count = 0;
        for (uint32_t write = client->base; write < first_write + count; write += stride)
            VEC_PUSH(&client->arrived_us, 0);
        audience->waiting += client->arrived_us.count > 0;
    }
}

/* A write that a later one overtook unseen, in a full window say, arrives with that one. */
static void client_tally(const struct client *client, const int64_t *origin_us, struct tally *tally)
{
    uint32_t overtaken_us = 0;
    for (size_t slot = client->arrived_us.count; slot-- > 0;) {
        uint32_t arrived_us = client->arrived_us.items[slot];
        if (arrived_us && (!overtaken_us || arrived_us < overtaken_us))
            overtaken_us = arrived_us;
        if (!overtaken_us)
            tally->missing++;
        else
            tally_add(tally, client->audience->step_start_us +
                                 (arrived_us ? arrived_us : overtaken_us) -
                                 origin_us[slot * client->stride]);
    }
}

void audience_tally(const struct audience *audience, uint32_t first_write, const int64_t *origin_us,
                    struct tally *tally)
{
    for (const struct client *client = audience->clients;
         client < audience->clients + audience->count; client++)
        if (client->arrived_us.count)
            client_tally(client, origin_us + (client->base - first_write), tally);
}

/* Events come in commit order, which the oracle cannot know, so theirs is left out. */
static uint64_t fold(const struct audience *audience, uint64_t digest, uint64_t row)
{
    return audience->reader.protocol == PROTOCOL_SUPABASE ? digest + row
                                                          : hash_more(digest, &row, sizeof row);
}

static uint64_t ask_oracle(const struct client *client, PGconn *conn)
{
    const char *claims = order_text(client->plan, "claims");
    struct error err;
    PGresult *become = db_query(conn,
                                "SELECT set_config('role', $1::json->>'role', false), "
                                "set_config('request.jwt.claims', $1::text, false)",
                                1, &claims, &err);
    PGresult *rows =
        become ? db_query(conn, order_text(client->plan, "oracle"), 0, NULL, &err) : NULL;
    if (!rows)
        talk_die("the oracle failed: %s", err.message);
    uint64_t digest = 0;
    for (int i = 0; i < PQntuples(rows); i++)
        digest = fold(client->audience, digest, hash_str(PQgetvalue(rows, i, 0)));
    PQclear(become);
    PQclear(rows);
    return digest;
}

static size_t count_wrong(const struct audience *audience, const uint64_t *expected)
{
    size_t wrong = 0;
    for (size_t i = 0; i < audience->count; i++) {
        uint64_t digest = 0;
        VEC_EACH (entry, &audience->clients[i].result)
            digest = fold(audience, digest, entry->row);
        wrong += digest != expected[i];
    }
    return wrong;
}

size_t audience_check(struct audience *audience, PGconn *conn, int64_t patience_us)
{
    uint64_t *expected = mem_alloc(audience->count * sizeof *expected);
    for (size_t i = 0; i < audience->count; i++)
        expected[i] = ask_oracle(&audience->clients[i], conn);
    int64_t deadline_us = clock_us() + patience_us;
    size_t wrong;
    while ((wrong = count_wrong(audience, expected)) && clock_us() < deadline_us)
        for (int64_t until_us = clock_us() + 50000; clock_us() < until_us;)
            watch_poll(audience->poller, 50);
    free(expected);
    return wrong;
}
