/*
 * Gets requests their database connections, in the order that the scheduler gives.
 *
 * A request is added, waits for its user's turn, waits for the pool, and then has a connection
 * until it is released. It may be added again after that, as when it has given way to a lock.
 *
 * A request that may join a batch (batch.c) takes others like it along, in the order of their
 * turns. They all use its slot and its connection. While a batch has only just begun, newcomers
 * wait for a moment, so that a busy server runs a few large batches instead of many small ones.
 */
#pragma once

#include "db/pool.h"
#include "realtime/user.h"

struct request_queue {
    struct ev_loop *loop;
    struct scheduler *scheduler;
    struct db_pool *pool;
    struct queued_request *waiting;
    long waiting_count;
    ev_timer retry;     /* for those whose users rest */
    ev_timer gathering; /* runs during the first moments of a batch */
};

/* Its owner sets the first two members, and zeroes the rest. */
struct queued_request {
    db_acquired_fn *on_acquired;
    void *context;

    /* Requests with the same key may form a batch, of which only the first gets the callback. */
    const void *batch_key; /* NULL to run alone; set it before each request_queue_add() */
    int64_t cost_us;       /* in a batch: what it is expected to take, and then what it took */
    struct queued_request *next_in_batch;

    enum {
        REQUEST_IDLE,
        REQUEST_PAUSED,
        REQUEST_WAITING,
        REQUEST_HAS_SLOT,
        REQUEST_IN_BATCH
    } state;
    struct request_queue *queue;
    struct task task;
    ev_timer pause;
    struct db_conn *conn;
    int64_t acquired_us;
    struct queued_request *prev, *next;
};

void request_queue_init(struct request_queue *queue, struct ev_loop *loop,
                        struct scheduler *scheduler, struct db_pool *pool);

/* Whether so many wait that a new request is to be refused. */
bool request_queue_is_full(const struct request_queue *queue);

/* It joins the queue after `pause_us`, which may be 0. `user` must outlive it. */
void request_queue_add(struct request_queue *queue, struct queued_request *request,
                       struct user *user, int64_t pause_us);

/* True if it had no slot yet. Then it has left the queue, and gets no callback. */
bool request_withdraw(struct queued_request *request);

/* Gives back its connection and its slot, if it has them. For a batch, call it on the first. */
void request_release(struct queued_request *request);
