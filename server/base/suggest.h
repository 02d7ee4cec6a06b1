/* Finds the name that someone probably meant: set `typed`, offer the candidates, read `best`. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing has come close */
    size_t distance;
};

/* `candidate` must outlive the suggestion. Letter case is ignored. */
void suggestion_offer(struct suggestion *suggestion, const char *candidate);
