/* Any login can send a payload, and any text must survive as a key. */
#include "fuzz.h"

#include "cdc/announcement.h"

#include <assert.h>

static void check_keys_are_counted(const char *payload, struct key_list *keys)
{
    struct announcement announcement;
    if (!announcement_parse(&announcement, payload))
        return;
    announcement_read_keys(&announcement, keys);
    size_t ends = 0;
    for (size_t i = 0; i < keys->text.len; i++)
        ends += keys->text.data[i] == '\0';
    assert(ends == keys->count);
    assert((keys->count == 0) == (announcement.kind == CHANGE_EVERYTHING));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = mem_strndup((const char *)data, size);
    struct key_list keys = {0};
    struct buf payload = {0};
    check_keys_are_counted(text, &keys);
    announcement_begin(&payload, 1, 1, CHANGE_INSERT);
    if (announcement_add_key(&payload, text)) {
        check_keys_are_counted(payload.data, &keys);
        assert(keys.count == 1 && strcmp(buf_str(&keys.text), text) == 0);
    }
    assert(payload.len <= MAX_PAYLOAD_BYTES);
    buf_fini(&payload);
    buf_fini(&keys.text);
    free(text);
    return 0;
}
