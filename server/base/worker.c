#include "base/worker.h"

#include <assert.h>
#include <utlist.h>

static void run_first(struct thread *thread, void *context)
{
    (void)thread;
    struct worker *worker = context;
    worker->jobs->run(worker->jobs);
}

static struct job *take_first(struct worker *worker)
{
    struct job *job = worker->jobs;
    assert(job);
    DL_DELETE(worker->jobs, job);
    return job;
}

static void on_done(void *context)
{
    struct worker *worker = context;
    thread_join(worker->thread);
    struct job *job = take_first(worker);

    if (worker->jobs)
        worker->thread = thread_start_for_loop(worker->loop, run_first, on_done, worker);
    job->on_done(job, false);
}

void worker_init(struct worker *worker, struct ev_loop *loop)
{
    *worker = (struct worker){.loop = loop};
}

void worker_fini(struct worker *worker)
{
    if (worker->jobs)
        thread_join(worker->thread);
    while (worker->jobs) {
        struct job *job = take_first(worker);
        job->on_done(job, true);
    }
}

void worker_submit(struct worker *worker, struct job *job)
{
    DL_APPEND(worker->jobs, job);
    if (worker->jobs == job)
        worker->thread = thread_start_for_loop(worker->loop, run_first, on_done, worker);
}
