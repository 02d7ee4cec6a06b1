#include "base/thread.h"

#include "base/log.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

struct thread {
    pthread_t id;
    thread_run_fn *run;
    void *context;

    struct ev_loop *loop; /* may be NULL */
    ev_async ended;
    thread_context_fn *on_done;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    bool must_stop, has_ended;
    thread_context_fn *release; /* set once it is abandoned */
};

static void thread_free(struct thread *thread)
{
    pthread_cond_destroy(&thread->changed);
    pthread_mutex_destroy(&thread->lock);
    free(thread);
}

static void *run_and_signal(void *argument)
{
    struct thread *thread = argument;
    thread->run(thread, thread->context);

    pthread_mutex_lock(&thread->lock);
    thread->has_ended = true;
    thread_context_fn *release = thread->release;
    if (!release && thread->loop)
        ev_async_send(thread->loop, &thread->ended);
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);

    if (release) {
        release(thread->context);
        thread_free(thread);
    }
    return NULL;
}

static void on_ended(struct ev_loop *loop, ev_async *ended, int revents)
{
    (void)loop, (void)revents;
    struct thread *thread = CONTAINER_OF(ended, struct thread, ended);
    thread->on_done(thread->context);
}

struct thread *thread_start_for_loop(struct ev_loop *loop, thread_run_fn *run,
                                     thread_context_fn *on_done, void *context)
{
    struct thread *thread = mem_alloc(sizeof *thread);
    *thread = (struct thread){.run = run, .context = context, .loop = loop, .on_done = on_done};
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->changed, NULL);
    ev_async_init(&thread->ended, on_ended);
    if (loop)
        ev_async_start(loop, &thread->ended);

    /* A new thread inherits the mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread->id, NULL, run_and_signal, thread) != 0) {
        log_error("cannot start a thread (raise the limit on processes, or on memory)");
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return thread;
}

struct thread *thread_start(thread_run_fn *run, void *context)
{
    return thread_start_for_loop(NULL, run, NULL, context);
}

static bool await_flag(struct thread *thread, const bool *flag, long timeout_ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long nanoseconds = deadline.tv_nsec + timeout_ms % 1000 * 1000000;
    deadline.tv_sec += timeout_ms / 1000 + nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    pthread_mutex_lock(&thread->lock);
    while (!*flag &&
           pthread_cond_clockwait(&thread->changed, &thread->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool is_set = *flag;
    pthread_mutex_unlock(&thread->lock);
    return is_set;
}

bool thread_sleep(struct thread *thread, long duration_ms)
{
    return !await_flag(thread, &thread->must_stop, duration_ms);
}

bool thread_await(struct thread *thread, long timeout_ms)
{
    return await_flag(thread, &thread->has_ended, timeout_ms);
}

void thread_ask_to_stop(struct thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    thread->must_stop = true;
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
}

void thread_join(struct thread *thread)
{
    thread_ask_to_stop(thread);
    pthread_join(thread->id, NULL);
    if (thread->loop)
        ev_async_stop(thread->loop, &thread->ended);
    thread_free(thread);
}

void thread_abandon(struct thread *thread, thread_context_fn *release)
{
    thread_ask_to_stop(thread);
    void *context = thread->context;

    pthread_mutex_lock(&thread->lock);
    bool has_ended = thread->has_ended;
    if (!has_ended) {
        thread->release = release;
        pthread_detach(thread->id);
        if (thread->loop)
            ev_async_stop(thread->loop, &thread->ended);
    }
    pthread_mutex_unlock(&thread->lock);

    if (has_ended) {
        thread_join(thread);
        release(context);
    }
}
