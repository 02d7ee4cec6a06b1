#include "net/outbox.h"

#include <libwebsockets.h>

/* RFC 6455, section 5.2. */
enum { FINAL_FRAGMENT = 0x80, LEN_IN_2_BYTES = 126, LEN_IN_8_BYTES = 127, MAX_HEADER_BYTES = 10 };

static void make_room(struct outbox *outbox, size_t len)
{
    if (outbox->bytes.data)
        return;
    buf_reserve(&outbox->bytes, LWS_PRE + len);
    outbox->bytes.len = outbox->start = LWS_PRE;
}

void outbox_add(struct outbox *outbox, const void *data, size_t len)
{
    make_room(outbox, len);
    buf_add(&outbox->bytes, data, len);
}

static size_t extra_len_bytes(unsigned char short_len)
{
    if (short_len < LEN_IN_2_BYTES)
        return 0;
    return short_len == LEN_IN_2_BYTES ? 2 : 8;
}

void outbox_add_frame(struct outbox *outbox, enum frame_opcode opcode, const struct buf *payload)
{
    uint64_t len = payload->len;
    unsigned char header[MAX_HEADER_BYTES] = {FINAL_FRAGMENT | opcode, (unsigned char)len};
    if (len >= LEN_IN_2_BYTES)
        header[1] = len <= UINT16_MAX ? LEN_IN_2_BYTES : LEN_IN_8_BYTES;
    size_t header_len = 2 + extra_len_bytes(header[1]);
    for (size_t i = header_len; i > 2; i--, len >>= 8)
        header[i - 1] = (unsigned char)len;

    make_room(outbox, header_len + payload->len);
    buf_add(&outbox->bytes, header, header_len);
    buf_add(&outbox->bytes, payload->data, payload->len);
}

static size_t frame_len(const unsigned char *frame)
{
    size_t extra = extra_len_bytes(frame[1]);
    size_t len = extra ? 0 : frame[1];
    for (size_t i = 0; i < extra; i++)
        len = len << 8 | frame[2 + i];
    return 2 + extra + len;
}

size_t outbox_whole_frames(const struct outbox *outbox, size_t most)
{
    if (outbox_len(outbox) <= most)
        return outbox_len(outbox);
    const unsigned char *front = outbox_front(outbox);
    size_t len = frame_len(front);
    while (len < most && len + frame_len(front + len) <= most)
        len += frame_len(front + len);
    return len;
}

void outbox_consume(struct outbox *outbox, size_t len)
{
    outbox->start += len;
    /* Moving the rest only once it is the smaller half keeps the cost linear. */
    if (outbox->start - LWS_PRE < outbox_len(outbox))
        return;
    struct outbox rest = {0};
    if (outbox_len(outbox))
        outbox_add(&rest, outbox_front(outbox), outbox_len(outbox));
    outbox_clear(outbox);
    *outbox = rest;
}

void outbox_clear(struct outbox *outbox)
{
    buf_fini(&outbox->bytes);
    outbox->start = 0;
}
