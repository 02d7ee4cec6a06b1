#include "net/outbox.h"

#include <setjmp.h>

#include <cmocka.h>

static void add_frame(struct outbox *outbox, size_t len, char filler)
{
    struct buf payload = {0};
    memset(buf_reserve(&payload, len), filler, len);
    buf_truncate(&payload, len);
    outbox_add_frame(outbox, FRAME_TEXT, &payload);
    buf_fini(&payload);
}

static void a_length_takes_its_shortest_form(void **state)
{
    (void)state;
    static const struct {
        size_t len, header_len;
        unsigned char header[10];
    } frames[] = {
        {0, 2, {0x81, 0}},
        {125, 2, {0x81, 125}},
        {126, 4, {0x81, 126, 0, 126}},
        {65535, 4, {0x81, 126, 255, 255}},
        {65536, 10, {0x81, 127, 0, 0, 0, 0, 0, 1, 0, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        struct outbox outbox = {0};
        add_frame(&outbox, frames[i].len, 'x');
        assert_memory_equal(outbox_front(&outbox), frames[i].header, frames[i].header_len);
        assert_int_equal(outbox_whole_frames(&outbox, 1), frames[i].header_len + frames[i].len);
        outbox_clear(&outbox);
    }
}

static void it_is_written_in_whole_frames_and_then_holds_no_memory(void **state)
{
    (void)state;
    struct outbox outbox = {0};
    add_frame(&outbox, 48, 'a');
    add_frame(&outbox, 48, 'b');
    add_frame(&outbox, 300, 'c');
    add_frame(&outbox, 1, 'd');
    static const struct {
        size_t len;
        char last;
    } writes[] = {{100, 'b'}, {304, 'c'}, {3, 'd'}};
    for (size_t i = 0; i < COUNT_OF(writes); i++) {
        assert_int_equal(outbox_whole_frames(&outbox, 100), writes[i].len);
        assert_int_equal(outbox_front(&outbox)[writes[i].len - 1], writes[i].last);
        outbox_consume(&outbox, writes[i].len);
    }
    assert_null(outbox.bytes.data);
    assert_int_equal(outbox_len(&outbox), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_length_takes_its_shortest_form),
        cmocka_unit_test(it_is_written_in_whole_frames_and_then_holds_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
