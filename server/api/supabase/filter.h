/*
 * Respells a binding's filter in the query syntax. The two look alike, but a filter is not
 * URL-encoded, joins its terms with commas, may quote any value, and takes `*` literally.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends `&"column"=op.value` for each term of `filter`. */
MUST_CHECK bool filter_translate(struct buf *query, const char *filter, struct error *err);

/* Appends `text` as a name or a list item that stands for nothing but itself. */
void filter_add_quoted(struct buf *query, const char *text);
