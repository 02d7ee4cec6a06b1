#include "base/worker.h"

#include "base/mem.h"

#include <utlist.h>

static void *run_first(void *context)
{
    struct worker *worker = context;
    worker->jobs->run(worker->jobs);
    ev_async_send(worker->loop, &worker->finished);
    return NULL;
}

static void start_first(struct worker *worker)
{
    if (pthread_create(&worker->thread, NULL, run_first, worker) != 0)
        abort();
}

static struct job *take_first(struct worker *worker)
{
    struct job *job = worker->jobs;
    DL_DELETE(worker->jobs, job);
    return job;
}

static void on_finished(struct ev_loop *loop, ev_async *finished, int events)
{
    (void)loop, (void)events;
    struct worker *worker = CONTAINER_OF(finished, struct worker, finished);
    pthread_join(worker->thread, NULL);
    struct job *job = take_first(worker);
    if (worker->jobs)
        start_first(worker);
    job->on_done(job, false);
}

void worker_init(struct worker *worker, struct ev_loop *loop)
{
    *worker = (struct worker){.loop = loop};
    ev_async_init(&worker->finished, on_finished);
    ev_async_start(loop, &worker->finished);
}

void worker_fini(struct worker *worker)
{
    if (worker->jobs)
        pthread_join(worker->thread, NULL);
    ev_async_stop(worker->loop, &worker->finished);
    while (worker->jobs) {
        struct job *job = take_first(worker);
        job->on_done(job, true);
    }
}

void worker_submit(struct worker *worker, struct job *job)
{
    DL_APPEND(worker->jobs, job);
    if (worker->jobs == job)
        start_first(worker);
}
