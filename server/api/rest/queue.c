#include "api/rest/queue.h"

#include "base/clock.h"
#include "base/metrics.h"

#include <assert.h>
#include <utlist.h>

enum { MAX_WAITING = 10000, RETRY_MS = 10 };

static void stop_waiting(struct queued_request *request)
{
    struct request_queue *queue = request->queue;
    scheduler_dequeue(queue->scheduler, &request->task);
    DL_DELETE(queue->waiting, request);
    request->state = REQUEST_IDLE;
    metric_add(METRIC_POOL_WAITERS, -1);
    if (--queue->waiting_count == 0)
        ev_timer_stop(queue->loop, &queue->retry);
}

/* If the database cannot be reached, the others need not each wait for an attempt of their own. */
static void on_acquired(void *context, struct db_conn *conn, const struct error *err)
{
    struct queued_request *request = context;
    while (err && request->queue->waiting) {
        struct queued_request *other = request->queue->waiting;
        stop_waiting(other);
        other->on_acquired(other->context, NULL, err);
    }
    request->conn = conn;
    request->acquired_us = clock_us();
    request->on_acquired(request->context, conn, err);
}

static void dispatch(struct request_queue *queue)
{
    for (struct task *task; (task = scheduler_take_request(queue->scheduler, clock_us()));) {
        struct queued_request *request = CONTAINER_OF(task, struct queued_request, task);
        stop_waiting(request);
        request->state = REQUEST_HAS_SLOT;
        db_pool_acquire(queue->pool, DB_FOR_REQUEST, on_acquired, request);
    }
    if (queue->waiting)
        ev_timer_again(queue->loop, &queue->retry);
}

static void on_retry(struct ev_loop *loop, ev_timer *retry, int revents)
{
    (void)loop, (void)revents;
    dispatch(CONTAINER_OF(retry, struct request_queue, retry));
}

void request_queue_init(struct request_queue *queue, struct ev_loop *loop,
                        struct scheduler *scheduler, struct db_pool *pool)
{
    *queue = (struct request_queue){.loop = loop, .scheduler = scheduler, .pool = pool};
    ev_timer_init(&queue->retry, on_retry, 0, RETRY_MS / 1000.0);
}

bool request_queue_is_full(const struct request_queue *queue)
{
    return queue->waiting_count >= MAX_WAITING;
}

static void start_waiting(struct queued_request *request)
{
    struct request_queue *queue = request->queue;
    request->state = REQUEST_WAITING;
    DL_APPEND(queue->waiting, request);
    queue->waiting_count++;
    metric_add(METRIC_POOL_WAITERS, 1);
    scheduler_enqueue(queue->scheduler, &request->task, LANE_REQUEST, clock_us());
    dispatch(queue);
}

static void on_pause_over(struct ev_loop *loop, ev_timer *pause, int revents)
{
    (void)loop, (void)revents;
    start_waiting(CONTAINER_OF(pause, struct queued_request, pause));
}

void request_queue_add(struct request_queue *queue, struct queued_request *request,
                       struct user *user, int64_t pause_us)
{
    assert(request->state == REQUEST_IDLE);
    request->queue = queue;
    request->task.account = &user->account;
    if (!pause_us) {
        start_waiting(request);
        return;
    }

    request->state = REQUEST_PAUSED;
    ev_timer_init(&request->pause, on_pause_over, (double)pause_us / 1e6, 0);
    ev_timer_start(queue->loop, &request->pause);
}

bool request_withdraw(struct queued_request *request)
{
    if (request->state == REQUEST_PAUSED)
        ev_timer_stop(request->queue->loop, &request->pause);
    else if (request->state == REQUEST_WAITING)
        stop_waiting(request);
    else
        return false;
    request->state = REQUEST_IDLE;
    return true;
}

void request_release(struct queued_request *request)
{
    struct request_queue *queue = request->queue;
    if (request->state != REQUEST_HAS_SLOT)
        return;
    if (request->conn)
        db_pool_release(queue->pool, request->conn);
    request->conn = NULL;
    request->state = REQUEST_IDLE;

    int64_t now_us = clock_us();
    scheduler_request_done(queue->scheduler, &request->task, now_us - request->acquired_us, now_us);
    dispatch(queue);
}
