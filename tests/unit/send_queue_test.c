#include "net/send_queue.h"

#include <setjmp.h>

#include <cmocka.h>

enum { ROOM = 8, LONG_BYTES = 65536 };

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
    static char payload[LONG_BYTES];
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        struct send_queue queue = {0};
        size_t len;
        send_queue_add(&queue, &(struct outgoing_message){.own = {payload, frames[i].len, 0}},
                       LONG_BYTES);
        assert_memory_equal(send_queue_batch(&queue, LONG_BYTES, &len), frames[i].header,
                            frames[i].header_len);
        assert_int_equal(len, frames[i].header_len + frames[i].len);
        send_queue_clear(&queue);
    }
}

/* `shared`, if any, goes after the first byte of `text`. */
static void add(struct send_queue *queue, const char *text, const char *shared)
{
    struct outgoing_message message = {.shared_at = 1};
    buf_add_str(&message.own, text);
    if (shared) {
        char *copy = mem_strdup(shared);
        message.shared = (struct shared_bytes){copy, strlen(copy), free, copy};
    }
    send_queue_add(queue, &message, ROOM);
    buf_fini(&message.own);
}

static void assert_next_write(struct send_queue *queue, const char *bytes)
{
    size_t len;
    const unsigned char *frames = send_queue_batch(queue, ROOM, &len);
    assert_int_equal(len, strlen(bytes));
    assert_memory_equal(frames, bytes, len);
    send_queue_end_batch(queue);
}

static void messages_keep_their_order_and_then_hold_no_memory(void **state)
{
    (void)state;
    struct send_queue queue = {0};
    add(&queue, "{}", "a");
    add(&queue, "[]", "bcde");
    add(&queue, "f", NULL);
    add(&queue, "g", NULL);
    assert_next_write(&queue, "\201\3{a}");
    assert_next_write(&queue, "\201\6[bcde]");
    assert_next_write(&queue, "\201\1f\201\1g");
    assert_null(queue.batch.data);
    assert_null(queue.waiting);
    assert_int_equal(send_queue_bytes(&queue), 0);
}

static void a_long_message_goes_in_fragments(void **state)
{
    (void)state;
    struct send_queue queue = {0};
    add(&queue, "{,z}", "abcdefghi");
    add(&queue, "x", NULL);
    assert_next_write(&queue, "\1\10{abcdefg");
    assert_int_equal(queue.framed, ROOM);
    assert_next_write(&queue, "\200\5hi,z}\201\1x");
    assert_int_equal(queue.framed, 0);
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
