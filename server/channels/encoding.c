#include "channels/encoding.h"

#include <assert.h>

struct encoding *encodings_add(struct encodings *encodings, int format)
{
    assert(format >= 0 && format < MAX_WIRE_FORMATS && !encodings->by_format[format]);
    struct encoding *encoding = mem_alloc(sizeof *encoding);
    encoding->refs = 1;
    encodings->by_format[format] = encoding;
    return encoding;
}

void encodings_clear(struct encodings *encodings)
{
    for (int format = 0; format < MAX_WIRE_FORMATS; format++)
        encoding_unref(encodings->by_format[format]);
    *encodings = (struct encodings){0};
}

void encoding_unref(void *encoding)
{
    struct encoding *shared = encoding;
    if (shared && --shared->refs == 0) {
        buf_fini(&shared->bytes);
        free(shared);
    }
}
