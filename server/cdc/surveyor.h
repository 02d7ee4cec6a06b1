/* Runs surveys one at a time on a worker thread: when asked to, and from then on every second. */
#pragma once

#include "cdc/survey.h"

#include <ev.h>

struct surveyor;

/* Runs on the loop. After a failure the errands are tried again, and `survey` shows none. */
typedef void surveyed_fn(void *context, const struct survey *survey);

struct surveyor *surveyor_new(struct ev_loop *loop, const struct settings *settings,
                              int instance_id, surveyed_fn *on_surveyed, void *context);
void surveyor_free(struct surveyor *surveyor);

/* The errands go with a survey that starts after this call. */
void surveyor_ask(struct surveyor *surveyor, unsigned errands);
void surveyor_ask_probe(struct surveyor *surveyor, const struct nonce *nonce);

/* Every later catalog knows of `read`. */
void surveyor_learn(struct surveyor *surveyor, struct hidden_read read);

/* The link is lost: forgets its errands, and gives up a connection that may be half open. */
void surveyor_reset(struct surveyor *surveyor);

/* What became of asking for a slot. */
void surveyor_note_wal_streaming(struct surveyor *surveyor);
void surveyor_refuse_wal(struct surveyor *surveyor, const struct error *why);
