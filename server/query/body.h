/* Bodies in CSV and as forms. Each becomes the JSON that means the same, with texts for values. */
#pragma once

#include "query/request.h"
#include "query/tree.h"

/* For a request whose media is JSON, CSV or a form. NULL refuses the query. */
MUST_CHECK const char *body_as_json(struct query *query, const struct request *request);

/* Puts a form's decoded "name=value" pairs in `form->arguments`. */
MUST_CHECK bool body_read_form(struct query *query, const char *body, struct request *form);
