/* Runs jobs that would block the event loop on a thread, one at a time and in order. */
#pragma once

#include "base/thread.h"

/* Embed one in what the job works on, which is the thread's until `on_done`. */
struct job {
    void (*run)(struct job *job);
    /* On the loop. If `stopping`, the job may not have run, and no other may be submitted. */
    void (*on_done)(struct job *job, bool stopping);
    struct job *prev, *next;
};

struct worker {
    struct ev_loop *loop;
    struct job *jobs; /* the first is running */
    struct thread *thread;
};

void worker_init(struct worker *worker, struct ev_loop *loop);

/* Waits for the running job, and ends them all. */
void worker_fini(struct worker *worker);

void worker_submit(struct worker *worker, struct job *job);

static inline bool worker_is_busy(const struct worker *worker)
{
    return worker->jobs != NULL;
}
