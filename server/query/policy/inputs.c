#include "query/policy/inputs.h"

#include "base/json_span.h"
#include "base/json_writer.h"

#include <assert.h>
#include <ctype.h>
#include <strings.h>

/* Stands for any value of which only the presence matters. It is no user's id. */
static const char placeholder[] = "\"5e1f0b0d-7c4a-8d2e-9b63-a90c41d7e8f2\"";

static struct input *find(struct input *list, const char *name)
{
    while (list && strcasecmp(list->name, name) != 0)
        list = list->next;
    return list;
}

static struct input *find_or_add(struct input **list, struct arena *arena, const char *name)
{
    struct input *input = find(*list, name);
    if (input)
        return input;

    input = ARENA_NEW(arena, struct input, 1);
    *input = (struct input){.next = *list, .name = arena_strdup(arena, name)};
    *list = input;
    return input;
}

static void add_usage(struct input *input, struct arena *arena, const struct usage *usage)
{
    for (; usage && usage->key; usage = usage->rest) {
        input->needs |= NEED_DOCUMENT;
        input = find_or_add(&input->members, arena, usage->key);
    }
    input->needs |= usage ? usage->need : NEED_VALUE;
    assert(input->needs);
}

void inputs_add(struct inputs *inputs, struct arena *arena, const char *setting,
                const struct usage *usage)
{
    add_usage(find_or_add(&inputs->settings, arena, setting), arena, usage);

    size_t prefix_len = strlen(ONE_CLAIM_PREFIX);
    if (strncasecmp(setting, ONE_CLAIM_PREFIX, prefix_len) == 0)
        inputs_add(inputs, arena, CLAIMS_SETTING,
                   &(struct usage){.key = setting + prefix_len, .rest = usage});
}

static void merge_lists(struct input **list, struct arena *arena, const struct input *other)
{
    for (; other; other = other->next) {
        struct input *input = find_or_add(list, arena, other->name);
        input->needs |= other->needs;
        merge_lists(&input->members, arena, other->members);
    }
}

void inputs_merge(struct inputs *inputs, struct arena *arena, const struct inputs *other)
{
    inputs->all |= other->all;
    merge_lists(&inputs->settings, arena, other->settings);
}

static bool has_all_of(struct input *list, const struct input *other)
{
    for (; other; other = other->next) {
        const struct input *input = find(list, other->name);
        if (!input || input->needs != other->needs || !has_all_of(input->members, other->members))
            return false;
    }
    return true;
}

bool inputs_are_equal(const struct inputs *a, const struct inputs *b)
{
    if (a->all || b->all)
        return a->all == b->all;
    return has_all_of(a->settings, b->settings) && has_all_of(b->settings, a->settings);
}

bool inputs_have_setting(const struct inputs *inputs, const char *setting)
{
    return inputs->all || find(inputs->settings, setting);
}

bool inputs_have_all_of(const struct inputs *inputs, const char *setting)
{
    const struct input *input = find(inputs->settings, setting);
    return inputs->all || (input && (input->needs & NEED_VALUE));
}

/* PostgreSQL takes other spellings too. Those who use one keep their own value. */
static bool is_uuid(struct json_span value)
{
    static const char shape[] = "\"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx\"";
    if (value.len != strlen(shape))
        return false;

    for (size_t i = 0; i < value.len; i++)
        if (shape[i] == 'x' ? !isxdigit((unsigned char)value.at[i]) : value.at[i] != shape[i])
            return false;
    return true;
}

static bool placeholder_will_do(unsigned needs, struct json_span value)
{
    if (needs & (NEED_VALUE | NEED_DOCUMENT))
        return false;
    if (needs & NEED_UUID)
        return is_uuid(value);
    return !json_span_is_null(value) && !json_span_is(value, "");
}

static void put_members(struct buf *out, struct input *members, struct json_span object);

static void put_value(struct buf *out, const char *name, const struct input *input,
                      struct json_span value)
{
    if (placeholder_will_do(input->needs, value)) {
        json_put_raw(out, name, placeholder);
    } else if (*value.at == '{' && !(input->needs & (NEED_VALUE | NEED_UUID))) {
        json_begin_object(out, name);
        put_members(out, input->members, value);
        json_end_object(out);
    } else {
        json_put_raw_len(out, name, value.at, value.len);
    }
}

/* A name that is repeated stays so, and PostgreSQL chooses as it would have. */
static void put_members(struct buf *out, struct input *members, struct json_span object)
{
    struct buf name = {0};
    struct json_cursor cursor = json_span_enter(object);
    for (struct json_span key, value; members && json_cursor_next_member(&cursor, &key, &value);) {
        buf_truncate(&name, 0);
        const struct input *input =
            json_span_decode(&name, key) ? find(members, buf_str(&name)) : NULL;
        if (input)
            put_value(out, buf_str(&name), input, value);
    }
    buf_fini(&name);
}

void inputs_narrow(const struct inputs *inputs, const char *setting, const char *json,
                   struct buf *out)
{
    if (inputs_have_all_of(inputs, setting)) {
        buf_add_str(out, json);
        return;
    }

    const struct input *input = find(inputs->settings, setting);
    json_begin_object(out, NULL);
    put_members(out, input ? input->members : NULL, json_span_of(json + strspn(json, " \t\r\n")));
    json_end_object(out);
}
