#include "net/parcels.h"

#include <sys/param.h>
#include <utlist.h>

static size_t update_len(const struct parcel *parcel)
{
    return parcel->update ? parcel->update->members.len : 0;
}

static size_t parcel_len(const struct parcel *parcel)
{
    return parcel->text.len + update_len(parcel);
}

/* Frames the message's bytes from `start` to `end`. */
static void frame(const struct parcel *parcel, size_t start, size_t end, struct outbox *outbox)
{
    const struct {
        const char *data;
        size_t len;
    } pieces[] = {
        {parcel->text.data, parcel->update_at},
        {parcel->update ? parcel->update->members.data : NULL, update_len(parcel)},
        {parcel->text.data + parcel->update_at, parcel->text.len - parcel->update_at},
    };
    outbox_begin_frame(outbox, start ? FRAME_CONTINUATION : FRAME_TEXT, end == parcel_len(parcel),
                       end - start);
    for (size_t i = 0, at = 0; i < COUNT_OF(pieces); at += pieces[i++].len) {
        size_t from = MAX(start, at);
        size_t to = MIN(end, at + pieces[i].len);
        if (from < to)
            outbox_add(outbox, pieces[i].data + (from - at), to - from);
    }
}

void parcels_send(struct parcels *parcels, const struct parcel *message, struct outbox *outbox,
                  size_t room)
{
    if (!parcels->queue && outbox_len(outbox) + parcel_len(message) <= room) {
        frame(message, 0, parcel_len(message), outbox);
        return;
    }
    struct parcel *parcel = mem_alloc(sizeof *parcel);
    buf_add(&parcel->text, message->text.data, message->text.len);
    parcel->update = message->update ? update_ref(message->update) : NULL;
    parcel->update_at = message->update_at;
    DL_APPEND(parcels->queue, parcel);
    parcels->bytes += sizeof *parcel + parcel_len(parcel);
}

static void drop_first(struct parcels *parcels)
{
    struct parcel *parcel = parcels->queue;
    DL_DELETE(parcels->queue, parcel);
    parcels->bytes -= sizeof *parcel + parcel_len(parcel);
    parcels->framed = 0;
    buf_fini(&parcel->text);
    update_unref(parcel->update);
    free(parcel);
}

void parcels_unpack(struct parcels *parcels, struct outbox *outbox, size_t room)
{
    while (parcels->queue) {
        size_t start = parcels->framed;
        size_t len = MIN(parcel_len(parcels->queue) - start, room);
        if (outbox_len(outbox) + len > room)
            return;
        parcels->framed += len;
        frame(parcels->queue, start, parcels->framed, outbox);
        if (parcels->framed == parcel_len(parcels->queue))
            drop_first(parcels);
    }
}

void parcels_clear(struct parcels *parcels)
{
    while (parcels->queue)
        drop_first(parcels);
}
