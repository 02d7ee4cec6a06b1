#include "channels/cluster/tunnel.h"

#include "base/clock.h"
#include "base/wire.h"

#include <assert.h>
#include <sys/param.h>

/* Where a packet's fields are. */
enum { SENDER_AT = 0, SERIAL_AT = 8, PREVIOUS_AT = 16, REQUEST_AT = 24, BYTES_AT = 32 };

/* In place of the previous packet's serial. */
enum { NO_STREAM = 0, NEW_STREAM = 1 };

static void ask_for_stream(struct tunnel *tunnel)
{
    tunnel->is_receiving = false;
    buf_fini(&tunnel->inbox);
    tunnel->request = ++tunnel->serial;
    tunnel->owes_packet = true;
}

static void empty_outbox(struct tunnel *tunnel)
{
    buf_fini(&tunnel->outbox);
    tunnel->sent_bytes = 0;
}

void tunnel_reset(struct tunnel *tunnel)
{
    empty_outbox(tunnel);
    tunnel->is_sending = false;
    tunnel->last_sent = NO_STREAM;
    ask_for_stream(tunnel);
}

bool tunnel_init(struct tunnel *tunnel, const struct key_pair *ours,
                 const struct public_key *theirs)
{
    /* Starting from the clock, a second tunnel to one instance repeats no serial of the first. */
    *tunnel = (struct tunnel){.own_instance = public_key_instance(&ours->public_key),
                              .serial = NEW_STREAM + (uint64_t)clock_us()};
    tunnel_reset(tunnel);
    return ciphers_init(&tunnel->sending, &tunnel->receiving, ours, theirs);
}

void tunnel_fini(struct tunnel *tunnel)
{
    cipher_fini(&tunnel->sending);
    cipher_fini(&tunnel->receiving);
    buf_fini(&tunnel->outbox);
    buf_fini(&tunnel->inbox);
}

void tunnel_heartbeat(struct tunnel *tunnel)
{
    if (!tunnel->is_receiving)
        ask_for_stream(tunnel);
    tunnel->owes_packet = true;
}

/* Sending */

static void mark_sent(struct tunnel *tunnel, size_t len)
{
    tunnel->sent_bytes += len;
    if (!tunnel_unsent_bytes(tunnel)) {
        empty_outbox(tunnel);
    } else if (tunnel->sent_bytes > tunnel_unsent_bytes(tunnel)) {
        buf_drop_front(&tunnel->outbox, tunnel->sent_bytes);
        tunnel->sent_bytes = 0;
    }
}

bool tunnel_take_packet(struct tunnel *tunnel, struct buf *packet, size_t max_bytes)
{
    assert(max_bytes > PACKET_OVERHEAD_BYTES && (tunnel->is_sending || !tunnel->outbox.len));
    size_t len = MIN(tunnel_unsent_bytes(tunnel), max_bytes - PACKET_OVERHEAD_BYTES);
    if (!len && !tunnel->owes_packet)
        return false;

    uint64_t serial = ++tunnel->serial;
    buf_truncate(packet, 0);
    wire_add_u64(packet, tunnel->own_instance);
    wire_add_u64(packet, serial);
    wire_add_u64(packet, tunnel->last_sent);
    wire_add_u64(packet, tunnel->request);
    buf_add(packet, buf_str(&tunnel->outbox) + tunnel->sent_bytes, len);
    buf_add(packet, (char[CIPHER_TAG_BYTES]){0}, CIPHER_TAG_BYTES);
    cipher_seal(&tunnel->sending, serial, packet->data + PREVIOUS_AT, BYTES_AT - PREVIOUS_AT + len);

    mark_sent(tunnel, len);
    tunnel->last_sent = tunnel->is_sending ? serial : NO_STREAM;
    tunnel->owes_packet = false;
    return true;
}

/* Receiving */

uint64_t packet_sender(const char *packet, size_t len)
{
    return len < PACKET_OVERHEAD_BYTES ? 0 : wire_u64(packet + SENDER_AT);
}

static unsigned follow_stream(struct tunnel *tunnel, uint64_t previous)
{
    if (previous == NEW_STREAM) {
        tunnel->is_receiving = true;
        buf_fini(&tunnel->inbox);
        return TUNNEL_BEGAN;
    }
    if (tunnel->is_receiving && previous != tunnel->last_received)
        ask_for_stream(tunnel);
    return 0;
}

static unsigned grant_request(struct tunnel *tunnel, uint64_t request)
{
    if (request <= tunnel->request_granted)
        return 0;
    tunnel->request_granted = request;
    empty_outbox(tunnel);
    tunnel->is_sending = tunnel->owes_packet = true;
    tunnel->last_sent = NEW_STREAM;
    return TUNNEL_RESTARTED;
}

unsigned tunnel_receive(struct tunnel *tunnel, char *packet, size_t len)
{
    if (len < PACKET_OVERHEAD_BYTES)
        return 0;
    uint64_t serial = wire_u64(packet + SERIAL_AT);
    if (serial <= tunnel->last_received ||
        !cipher_open(&tunnel->receiving, serial, packet + PREVIOUS_AT,
                     len - PREVIOUS_AT - CIPHER_TAG_BYTES))
        return 0;

    unsigned news = TUNNEL_HEARD | follow_stream(tunnel, wire_u64(packet + PREVIOUS_AT));
    tunnel->last_received = serial;
    if (tunnel->is_receiving)
        buf_add(&tunnel->inbox, packet + BYTES_AT, len - PACKET_OVERHEAD_BYTES);
    return news | grant_request(tunnel, wire_u64(packet + REQUEST_AT));
}
