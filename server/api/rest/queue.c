#include "api/rest/queue.h"

#include "base/clock.h"
#include "base/metrics.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

enum { MAX_WAITING = 10000, RETRY_MS = 10, GATHERING_MS = 2, MAX_BATCH = 16 };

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
        other->next_in_batch = NULL;
        other->on_acquired(other->context, NULL, err);
    }
    request->conn = conn;
    request->acquired_us = clock_us();
    request->on_acquired(request->context, conn, err);
}

struct batch_room {
    const void *key;
    int64_t left_us;
};

static bool fits(const struct task *task, const void *context)
{
    const struct batch_room *room = context;
    const struct queued_request *request = CONTAINER_OF(task, struct queued_request, task);
    return request->batch_key == room->key && request->cost_us <= room->left_us;
}

static void fill_batch(struct request_queue *queue, struct queued_request *last)
{
    struct batch_room room = {last->batch_key, CHEAP_READ_US - last->cost_us};
    for (int count = 1; count < MAX_BATCH; count++) {
        struct task *task = scheduler_take_companion(queue->scheduler, fits, &room, clock_us());
        if (!task)
            break;

        last = last->next_in_batch = CONTAINER_OF(task, struct queued_request, task);
        stop_waiting(last);
        last->state = REQUEST_IN_BATCH;
        last->next_in_batch = NULL;
        room.left_us -= last->cost_us;
    }
    ev_timer_again(queue->loop, &queue->gathering);
}

static void dispatch(struct request_queue *queue)
{
    ev_timer_stop(queue->loop, &queue->gathering);
    for (struct task *task; (task = scheduler_take_request(queue->scheduler, clock_us()));) {
        struct queued_request *request = CONTAINER_OF(task, struct queued_request, task);
        stop_waiting(request);
        request->state = REQUEST_HAS_SLOT;
        request->next_in_batch = NULL;
        if (request->batch_key)
            fill_batch(queue, request);
        db_pool_acquire(queue->pool, request->batch_key ? DB_FOR_BATCH : DB_FOR_REQUEST,
                        on_acquired, request);
    }
    if (queue->waiting)
        ev_timer_again(queue->loop, &queue->retry);
}

static void on_retry(struct ev_loop *loop, ev_timer *retry, int revents)
{
    (void)loop, (void)revents;
    dispatch(CONTAINER_OF(retry, struct request_queue, retry));
}

static void on_gathered(struct ev_loop *loop, ev_timer *gathering, int revents)
{
    (void)loop, (void)revents;
    dispatch(CONTAINER_OF(gathering, struct request_queue, gathering));
}

void request_queue_init(struct request_queue *queue, struct ev_loop *loop,
                        struct scheduler *scheduler, struct db_pool *pool)
{
    *queue = (struct request_queue){.loop = loop, .scheduler = scheduler, .pool = pool};
    ev_timer_init(&queue->retry, on_retry, 0, RETRY_MS / 1000.0);
    ev_timer_init(&queue->gathering, on_gathered, 0, GATHERING_MS / 1000.0);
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

    bool gathers = request->batch_key && ev_is_active(&queue->gathering);
    if (!gathers || queue->waiting_count >= MAX_BATCH)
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

/* Each pays what it would have paid alone: for all of the time but the others' statements. */
static void charge(struct queued_request *first)
{
    struct scheduler *scheduler = first->queue->scheduler;
    int64_t now_us = clock_us();
    int64_t common_us = now_us - first->acquired_us;
    for (const struct queued_request *each = first; each; each = each->next_in_batch)
        common_us -= each->cost_us;

    for (struct queued_request *each = first; each; each = each->next_in_batch) {
        int64_t cost_us = each->cost_us + MAX(common_us, 0);
        scheduler_request_done(scheduler, &each->task, cost_us, now_us);
        each->state = REQUEST_IDLE;
    }
}

void request_release(struct queued_request *request)
{
    assert(request->state != REQUEST_IN_BATCH);
    if (request->state != REQUEST_HAS_SLOT)
        return;

    if (request->conn)
        db_pool_release(request->queue->pool, request->conn);
    request->conn = NULL;
    charge(request);
    dispatch(request->queue);
}
