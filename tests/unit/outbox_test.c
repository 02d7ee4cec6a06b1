#include "net/parcels.h"

#include <setjmp.h>

#include <cmocka.h>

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
        outbox_begin_frame(&outbox, FRAME_TEXT, true, frames[i].len);
        assert_memory_equal(outbox_front(&outbox), frames[i].header, frames[i].header_len);
        assert_int_equal(outbox_len(&outbox), frames[i].header_len);
        outbox_clear(&outbox);
    }
}

enum { ROOM = 8 };

struct mail {
    struct parcels parcels;
    struct outbox outbox;
};

/* `members`, if any, go after the first byte of `text`. */
static void send_message(struct mail *mail, const char *text, const char *members)
{
    struct parcel message = {.update = members ? update_new(true) : NULL, .update_at = 1};
    buf_add_str(&message.text, text);
    if (members)
        buf_add_str(&message.update->members, members);
    parcels_send(&mail->parcels, &message, &mail->outbox, ROOM);
    buf_fini(&message.text);
    update_unref(message.update);
}

static void assert_next_write(struct mail *mail, const char *bytes)
{
    parcels_unpack(&mail->parcels, &mail->outbox, ROOM);
    assert_int_equal(outbox_len(&mail->outbox), strlen(bytes));
    assert_memory_equal(outbox_front(&mail->outbox), bytes, strlen(bytes));
    outbox_consume(&mail->outbox, strlen(bytes));
}

static void messages_keep_their_order_and_then_hold_no_memory(void **state)
{
    (void)state;
    struct mail mail = {0};
    send_message(&mail, "{}", "a");
    send_message(&mail, "[]", "bcde");
    send_message(&mail, "f", NULL);
    send_message(&mail, "g", NULL);
    assert_next_write(&mail, "\201\3{a}");
    assert_next_write(&mail, "\201\6[bcde]");
    assert_next_write(&mail, "\201\1f\201\1g");
    assert_null(mail.outbox.bytes.data);
    assert_null(mail.parcels.queue);
    assert_int_equal(mail.parcels.bytes, 0);
}

static void a_long_message_goes_in_fragments(void **state)
{
    (void)state;
    struct mail mail = {0};
    send_message(&mail, "{,z}", "abcdefghi");
    send_message(&mail, "x", NULL);
    assert_next_write(&mail, "\1\10{abcdefg");
    assert_int_equal(mail.parcels.framed, ROOM);
    assert_next_write(&mail, "\200\5hi,z}\201\1x");
    assert_int_equal(mail.parcels.framed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_length_takes_its_shortest_form),
        cmocka_unit_test(messages_keep_their_order_and_then_hold_no_memory),
        cmocka_unit_test(a_long_message_goes_in_fragments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
