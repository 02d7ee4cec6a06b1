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

void outbox_begin_frame(struct outbox *outbox, enum frame_opcode opcode, bool is_final, size_t len)
{
    unsigned char header[MAX_HEADER_BYTES] = {(is_final ? FINAL_FRAGMENT : 0) | opcode,
                                              (unsigned char)len};
    size_t header_len = 2;
    if (len >= LEN_IN_2_BYTES) {
        header[1] = len <= UINT16_MAX ? LEN_IN_2_BYTES : LEN_IN_8_BYTES;
        header_len += len <= UINT16_MAX ? 2 : 8;
    }
    for (uint64_t i = header_len, rest = len; i > 2; i--, rest >>= 8)
        header[i - 1] = (unsigned char)rest;

    make_room(outbox, header_len + len);
    buf_add(&outbox->bytes, header, header_len);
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
