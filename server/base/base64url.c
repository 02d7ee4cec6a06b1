#include "base/base64url.h"

static const char alphabet[64 + 1] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

void base64url_encode(struct buf *out, const void *data, size_t len)
{
    const unsigned char *bytes = data;
    unsigned pending = 0;
    unsigned bits = 0;
    for (size_t i = 0; i < len; i++) {
        pending = (pending << 8 | bytes[i]) & 0xFFFF;
        for (bits += 8; bits >= 6; bits -= 6)
            buf_add_char(out, alphabet[pending >> (bits - 6) & 63]);
    }
    if (bits)
        buf_add_char(out, alphabet[pending << (6 - bits) & 63]);
}

bool base64url_decode(struct buf *out, const char *text, size_t len)
{
    char *end = buf_reserve(out, len);
    unsigned pending = 0;
    unsigned bits = 0;
    size_t i = 0;
    for (const char *digit; i < len && (digit = memchr(alphabet, text[i], 64)); i++) {
        pending = pending << 6 | (unsigned)(digit - alphabet);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            *end++ = (char)(pending >> bits);
            pending &= (1U << bits) - 1;
        }
    }
    buf_truncate(out, (size_t)(end - out->data));
    return i == len && bits < 6 && pending == 0;
}
