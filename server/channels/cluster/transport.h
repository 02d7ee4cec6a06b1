/*
 * What carries packets between instances: PostgreSQL's NOTIFY, or NATS. A transport may lose
 * packets, and need not keep them secret. It connects again by itself.
 *
 * Packets go in batches, one batch at a time. So batches grow with the load, and their number does
 * not.
 */
#pragma once

#include "base/settings.h"
#include "channels/connector.h"

struct transport;

struct transport_events {
    /* It may change `packet`. */
    void (*received)(void *context, char *packet, size_t len);
    /* `is_writable` has become true. */
    void (*writable)(void *context);
};

struct transport_kind {
    size_t max_packet_bytes, max_batch_bytes;
    /* Adds a packet to the batch, while it `is_writable`. */
    void (*add)(struct transport *transport, uint64_t to, const char *packet, size_t len);
    /* Sends a batch that is not empty. It is not writable until that is done. */
    void (*send)(struct transport *transport);
    void (*free)(struct transport *transport);
};

struct transport {
    const struct transport_kind *kind;
    const struct transport_events *events;
    void *context;
    uint64_t instance; /* the address on which it receives */
    bool is_writable;
};

static inline void transport_set_writable(struct transport *transport)
{
    transport->is_writable = true;
    transport->events->writable(transport->context);
}

/* Takes the members of `model` from `events` to `instance`. It does not wait for a connection. */
MUST_CHECK struct transport *nats_transport_new(struct ev_loop *loop,
                                                const struct settings *settings,
                                                const struct transport *model, struct error *err);

/* The same. The connector's owner passes its events on to the three functions below. */
struct transport *notify_transport_new(struct connector *connector, const struct transport *model);
void notify_transport_connected(struct transport *transport);
void notify_transport_lost(struct transport *transport);
void notify_transport_notified(struct transport *transport, const PGnotify *notification);
