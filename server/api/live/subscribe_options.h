/* The optional fields of `subscribe`, with which a client asks to be sent less. */
#pragma once

#include "api/message.h"
#include "realtime/diff/diff.h"

/* On success the caller owns `options->resume`. A resume of over `max_rows` rows is passed over. */
MUST_CHECK bool subscribe_options_parse(struct update_options *options, const json_t *message,
                                        long max_rows, struct error *err);
