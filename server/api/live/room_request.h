/* The fields of the live protocol's requests about rooms. Their texts are the request's. No I/O. */
#pragma once

#include "api/live/request.h"
#include "channels/member.h"

MUST_CHECK bool live_join_parse(struct member_options *options, const struct live_request *request,
                                struct error *err);

MUST_CHECK bool live_broadcast_parse(struct broadcast *broadcast,
                                     const struct live_request *request, struct error *err);

/* `*state` is a JSON object, or has no length if the client is to leave presence. */
MUST_CHECK bool live_track_parse(struct json_span *state, const struct live_request *request,
                                 struct error *err);
