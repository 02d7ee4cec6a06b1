#include "api/supabase/peer.h"

#include "base/quote.h"
#include "base/text.h"

struct buf *peer_begin(struct peer *peer, const struct phoenix_address *address, const char *event)
{
    struct buf *out = socket_compose(peer->socket);
    phoenix_begin(out, peer->version, address, event);
    return out;
}

void peer_send(struct peer *peer, struct buf *out)
{
    phoenix_end(out, peer->version);
    socket_send(peer->socket);
}

/* Clients show one text, so it holds the code and the hint too. */
static void add_reason(struct buf *out, const struct error *err)
{
    struct buf reason = {0};
    buf_printf(&reason, "%s: %s", error_kinds[err->code].name, err->message);
    if (*err->hint)
        buf_printf(&reason, " (%s)", err->hint);
    quote_json(out, reason.data, reason.len);
    buf_fini(&reason);
}

void peer_reply_ok(struct peer *peer, const struct phoenix_address *address, const char *response)
{
    struct buf *out = peer_begin(peer, address, "phx_reply");
    buf_printf(out, "{\"status\":\"ok\",\"response\":%s}", response);
    peer_send(peer, out);
}

void peer_reply_error(struct peer *peer, const struct phoenix_address *address,
                      const struct error *err)
{
    struct buf *out = peer_begin(peer, address, "phx_reply");
    buf_add_str(out, "{\"status\":\"error\",\"response\":{\"reason\":");
    add_reason(out, err);
    buf_add_str(out, "}}");
    peer_send(peer, out);
}

/* Leaves the payload open at the value of "message". */
static struct buf *begin_system(struct peer *peer, const struct phoenix_address *address,
                                const char *extension, const char *status)
{
    static const char prefix[] = "realtime:";
    bool prefixed = text_starts_with(address->topic, prefix);
    struct phoenix_address unprompted = {address->join_ref, "null", address->topic};
    struct buf *out = peer_begin(peer, &unprompted, "system");
    buf_printf(out, "{\"extension\":\"%s\",\"status\":\"%s\"", extension, status);
    message_add_text(out, "channel", address->topic + (prefixed ? strlen(prefix) : 0));
    buf_add_str(out, ",\"message\":");
    return out;
}

void peer_tell_subscribed(struct peer *peer, const struct phoenix_address *address)
{
    struct buf *out = begin_system(peer, address, "postgres_changes", "ok");
    buf_add_str(out, "\"Subscribed to PostgreSQL\"}");
    peer_send(peer, out);
}

void peer_tell_error(struct peer *peer, const struct phoenix_address *address,
                     const struct error *err)
{
    struct buf *out = begin_system(peer, address, "system", "error");
    add_reason(out, err);
    buf_add_char(out, '}');
    peer_send(peer, out);
}

void peer_send_channel_error(struct peer *peer, const struct phoenix_address *address,
                             const struct error *err)
{
    struct buf *out = peer_begin(peer, address, "phx_error");
    buf_add_str(out, "{\"reason\":");
    add_reason(out, err);
    buf_add_char(out, '}');
    peer_send(peer, out);
}
