#include "channels/cluster/directory.h"

#include "base/asset.h"
#include "base/base64url.h"

#include <math.h>

/* The number is that of the protocol. Instances that speak different ones do not meet. */
static const char name_prefix[] = "rowcast rooms 1 ";

enum { KEY_CHARACTERS = (PUBLIC_KEY_BYTES * 8 + 5) / 6 };

static const double USUAL_SPACING_SECONDS = 2;
/* Anyone can send a packet, so they cause only so many readings. */
static const double LEAST_SPACING_SECONDS = 0.05;

char *directory_connection_name(const struct public_key *key)
{
    struct buf name = {0};
    buf_add_str(&name, name_prefix);
    base64url_encode(&name, key->bytes, sizeof key->bytes);
    return buf_take(&name);
}

static void on_keys(void *context, PGresult *result)
{
    struct directory *directory = context;
    for (int row = 0; row < PQntuples(result); row++) {
        const char *text = db_text(result, row, 0);
        struct buf bytes = {0};
        if (base64url_decode(&bytes, text, strlen(text)) && bytes.len == PUBLIC_KEY_BYTES) {
            struct public_key key;
            memcpy(key.bytes, bytes.data, sizeof key.bytes);
            directory->events->found(directory->context, &key);
        }
        buf_fini(&bytes);
    }
    PQclear(result);
}

static void schedule(struct directory *directory)
{
    struct ev_loop *loop = directory->connector->loop;
    double spacing = directory->is_outdated ? LEAST_SPACING_SECONDS : USUAL_SPACING_SECONDS;
    ev_timer_stop(loop, &directory->next_reading);
    ev_timer_set(&directory->next_reading,
                 fmin(directory->read_at + spacing - ev_now(loop), spacing), 0);
    ev_timer_start(loop, &directory->next_reading);
}

static void on_read(void *context, const struct error *err)
{
    struct directory *directory = context;
    directory->is_reading = false;
    if (err) {
        db_conn_abandon(directory->connector->conn, err);
        return;
    }
    schedule(directory);
    directory->events->listed(directory->context);
}

static void read_directory(struct directory *directory)
{
    directory->is_reading = true;
    directory->is_outdated = false;
    directory->read_at = ev_now(directory->connector->loop);

    connector_begin(directory->connector, READ_COMMITTED);
    connector_send(directory->connector, asset_text("server/channels/cluster/directory.sql"),
                   PARAMS(name_prefix, number_text(KEY_CHARACTERS).text), on_keys, directory);
    connector_commit(directory->connector, on_read, directory);
}

static void on_next_reading(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    read_directory(CONTAINER_OF(timer, struct directory, next_reading));
}

void directory_start(struct directory *directory)
{
    ev_init(&directory->next_reading, on_next_reading);
    read_directory(directory);
}

void directory_stop(struct directory *directory)
{
    ev_timer_stop(directory->connector->loop, &directory->next_reading);
}

void directory_refresh(struct directory *directory)
{
    directory->is_outdated = true;
    if (directory->connector->conn && !directory->is_reading)
        schedule(directory);
}
