#include "realtime/diff/update.h"

#include <assert.h>
#define ZLIB_CONST
#include <zlib.h>

/* Below the first, a compressor costs more to set up than the bytes do to send. */
enum { MIN_COMPRESSED_BYTES = 4 * 1024, MAX_QUICKLY_COMPRESSED_BYTES = 256 * 1024 };

struct update *update_new(enum update_kind kind)
{
    struct update *update = mem_alloc(sizeof *update);
    *update = (struct update){.refs = 1, .kind = kind};
    return update;
}

struct update *update_ref(struct update *update)
{
    update->refs++;
    return update;
}

void update_unref(struct update *update)
{
    if (update && --update->refs == 0) {
        buf_fini(&update->members);
        free(update);
    }
}

struct update *update_compress(struct update *plain, bool quickly)
{
    assert(!plain->is_compressed);
    struct buf *text = &plain->members;
    if (text->len < MIN_COMPRESSED_BYTES || (quickly && text->len > MAX_QUICKLY_COMPRESSED_BYTES))
        return update_ref(plain);

    buf_add_char(text, '}');
    uLongf len = compressBound(text->len);
    Bytef *bytes = mem_resize(NULL, len, 1);
    int status = compress2(bytes, &len, (const Bytef *)text->data, text->len,
                           quickly ? Z_BEST_SPEED : Z_DEFAULT_COMPRESSION);
    buf_truncate(text, text->len - 1);

    /* It can only fail for want of memory, and then the plain form will do. */
    struct update *update = status == Z_OK ? update_new(plain->kind) : update_ref(plain);
    if (status == Z_OK) {
        update->is_compressed = true;
        buf_add(&update->members, bytes, len);
    }
    free(bytes);
    return update;
}
