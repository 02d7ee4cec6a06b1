/*
 * Gets requests their database connections, in the order that the scheduler gives.
 *
 * A request is added, waits for its user's turn, waits for the pool, and then has a connection
 * until it is released. It may be added again after that, as when it has given way to a lock.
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
    ev_timer retry; /* for those whose users rest */
};

/* Its owner sets the first two members, and zeroes the rest. */
struct queued_request {
    db_acquired_fn *on_acquired;
    void *context;

    enum { REQUEST_IDLE, REQUEST_PAUSED, REQUEST_WAITING, REQUEST_HAS_SLOT } state;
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

/* Gives back its connection and its slot, if it has them. */
void request_release(struct queued_request *request);
