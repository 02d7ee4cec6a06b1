#include "api/supabase/peer.h"

#include "base/json_writer.h"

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
static void put_reason(struct buf *out, const char *name, const struct error *err)
{
    struct buf reason = {0};
    buf_printf(&reason, "%s: %s", error_kinds[err->code].name, err->message);
    if (*err->hint)
        buf_printf(&reason, " (%s)", err->hint);
    json_put_text(out, name, reason.data);
    buf_fini(&reason);
}

static void finish(struct peer *peer, struct buf *out)
{
    json_end_object(out);
    peer_send(peer, out);
}

static struct buf *begin_payload(struct peer *peer, const struct phoenix_address *address,
                                 const char *event)
{
    struct buf *out = peer_begin(peer, address, event);
    json_begin_object(out, NULL);
    return out;
}

void peer_reply_ok(struct peer *peer, const struct phoenix_address *address, const char *response)
{
    struct buf *out = begin_payload(peer, address, "phx_reply");
    json_put_text(out, "status", "ok");
    json_put_raw(out, "response", response);
    finish(peer, out);
}

void peer_reply_error(struct peer *peer, const struct phoenix_address *address,
                      const struct error *err)
{
    struct buf *out = begin_payload(peer, address, "phx_reply");
    json_put_text(out, "status", "error");
    json_begin_object(out, "response");
    put_reason(out, "reason", err);
    json_end_object(out);
    finish(peer, out);
}

static struct buf *begin_system(struct peer *peer, const struct phoenix_address *address,
                                const char *extension, const char *status)
{
    struct phoenix_address unprompted = {address->join_ref, "null", address->topic};
    struct buf *out = begin_payload(peer, &unprompted, "system");
    json_put_text(out, "extension", extension);
    json_put_text(out, "status", status);
    json_put_text(out, "channel", phoenix_channel_name(address->topic));
    return out;
}

void peer_tell_ok(struct peer *peer, const struct phoenix_address *address, const char *extension,
                  const char *message)
{
    struct buf *out = begin_system(peer, address, extension, "ok");
    json_put_text(out, "message", message);
    finish(peer, out);
}

void peer_tell_warning(struct peer *peer, const struct phoenix_address *address,
                       const struct error *err)
{
    struct buf *out = begin_system(peer, address, "system", "warning");
    put_reason(out, "message", err);
    finish(peer, out);
}

void peer_tell_error(struct peer *peer, const struct phoenix_address *address,
                     const struct error *err)
{
    struct buf *out = begin_system(peer, address, "system", "error");
    put_reason(out, "message", err);
    finish(peer, out);
}

void peer_send_channel_error(struct peer *peer, const struct phoenix_address *address,
                             const struct error *err)
{
    struct buf *out = begin_payload(peer, address, "phx_error");
    put_reason(out, "reason", err);
    finish(peer, out);
}
