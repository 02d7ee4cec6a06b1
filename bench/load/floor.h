/* The least that a re-reading server could do: LISTEN, and make two prepared reads per change. */
#pragma once

#include "audience.h"

struct floor {
    struct watch watch;
    PGconn *conn;
    struct client *client; /* is told of the stamps that it reads */
};

/* `read_sql` takes a notification's payload, and gives a row with a stamp as JSON. */
void floor_start(struct floor *floor, struct audience *audience, PGconn *conn,
                 const char *read_sql);
