/*
 * An ordered, encrypted stream of bytes in each direction between two instances, over packets that
 * may be lost, repeated or forged. It does no I/O.
 *
 * Nothing is sent twice. Each packet names the one before it, so the receiver notices a loss. It
 * then ignores the rest of that stream and asks for a new one, which the sender begins with its
 * whole state. The first stream is asked for in the same way.
 *
 * A packet is the sender's instance and a rising serial number, and then, sealed: the previous
 * packet's serial, the number of the latest request for a new stream, and the stream's next bytes.
 */
#pragma once

#include "base/buf.h"
#include "channels/cluster/cipher.h"

enum { PACKET_OVERHEAD_BYTES = 4 * sizeof(uint64_t) + CIPHER_TAG_BYTES };

struct tunnel {
    uint64_t own_instance;
    uint64_t serial; /* the latest that was given to a packet or a request */

    struct cipher sending;
    bool is_sending;
    struct buf outbox; /* append to it while `is_sending` */
    size_t sent_bytes; /* of the outbox */
    uint64_t last_sent, request;
    bool owes_packet; /* even an empty one */

    struct cipher receiving;
    bool is_receiving;
    struct buf inbox; /* the owner drops what it has read */
    uint64_t last_received, request_granted;
};

/* What a packet brought about. A packet that is not authentic, or not new, brings 0. */
enum tunnel_news {
    TUNNEL_HEARD = 1 << 0,
    /* The inbox is that of a new stream. */
    TUNNEL_BEGAN = 1 << 1,
    /* The outbox is that of a new stream: write the whole state into it. */
    TUNNEL_RESTARTED = 1 << 2,
};

MUST_CHECK bool tunnel_init(struct tunnel *tunnel, const struct key_pair *ours,
                            const struct public_key *theirs);
void tunnel_fini(struct tunnel *tunnel);

/* Who `packet` claims to be from; 0 if it is too short. */
uint64_t packet_sender(const char *packet, size_t len);

/* Decrypts in place. Returns a set of enum tunnel_news. */
unsigned tunnel_receive(struct tunnel *tunnel, char *packet, size_t len);

static inline size_t tunnel_unsent_bytes(const struct tunnel *tunnel)
{
    return tunnel->outbox.len - tunnel->sent_bytes;
}

/* Replaces `packet` by the next, of at most `max_bytes`. False if there is nothing to send. */
MUST_CHECK bool tunnel_take_packet(struct tunnel *tunnel, struct buf *packet, size_t max_bytes);

/* Has a packet sent, which shows a loss of the last one, and repeats an unanswered request. */
void tunnel_heartbeat(struct tunnel *tunnel);

/* Ends both streams. The other side learns of it from the next packet. */
void tunnel_reset(struct tunnel *tunnel);
