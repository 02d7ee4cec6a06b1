/*
 * The one way to run something on another thread.
 *
 * The owner starts a thread, and lets go of it exactly once: thread_join() waits for its end, and
 * thread_abandon() does not, for work that can block in DNS or connect(). Until then the context
 * belongs to the thread. Signals are never delivered to it.
 */
#pragma once

#include "base/mem.h"

#include <ev.h>
#include <stdbool.h>

struct thread;

typedef void thread_run_fn(struct thread *thread, void *context);
typedef void thread_context_fn(void *context);

NEVER_NULL struct thread *thread_start(thread_run_fn *run, void *context);

/* `on_done` runs on the loop once `run` has returned, unless the owner has let go by then. */
NEVER_NULL struct thread *thread_start_for_loop(struct ev_loop *loop, thread_run_fn *run,
                                                thread_context_fn *on_done, void *context);

/* For the thread itself. Returns false, at once, when the owner wants it to stop. */
bool thread_sleep(struct thread *thread, long duration_ms);

/* Whether `run` has returned by `timeout_ms`. */
bool thread_await(struct thread *thread, long timeout_ms);

void thread_ask_to_stop(struct thread *thread);

/* Both ask it to stop, and free it. `release` gets the context once the thread is done with it. */
void thread_join(struct thread *thread);
void thread_abandon(struct thread *thread, thread_context_fn *release);
