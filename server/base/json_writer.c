#include "base/json_writer.h"

#include "base/quote.h"

static bool needs_comma(const struct buf *out)
{
    if (out->len == 0)
        return false;
    char last = out->data[out->len - 1];
    return last != '{' && last != '[' && last != ':' && last != '\n';
}

/* A feed writes millions of names a second, and nearly all need no escape. */
static bool add_plain_name(struct buf *out, const char *name)
{
    bool comma = needs_comma(out);
    char *at = buf_reserve(out, strlen(name) + sizeof ",\"\":");
    *at = ',';
    at += comma;
    *at++ = '"';
    for (; (unsigned char)*name >= ' ' && *name != '"' && *name != '\\'; name++)
        *at++ = *name;
    memcpy(at, "\":", sizeof "\":");
    if (!*name)
        out->len = (size_t)(at + 2 - out->data);
    return !*name;
}

void json_put_name(struct buf *out, const char *name)
{
    if (name && add_plain_name(out, name))
        return;
    if (needs_comma(out))
        buf_add_char(out, ',');
    if (name) {
        quote_json_str(out, name);
        buf_add_char(out, ':');
    }
}

void json_put_quoted_name(struct buf *out, const char *quoted, size_t len)
{
    bool comma = needs_comma(out);
    char *at = buf_reserve(out, len + sizeof ",:");
    *at = ',';
    memcpy(at + comma, quoted, len);
    memcpy(at + comma + len, ":", sizeof ":");
    out->len += comma + len + 1;
}

void json_begin_object(struct buf *out, const char *name)
{
    json_put_name(out, name);
    buf_add_char(out, '{');
}

void json_begin_array(struct buf *out, const char *name)
{
    json_put_name(out, name);
    buf_add_char(out, '[');
}

void json_put_text_len(struct buf *out, const char *name, const char *text, size_t len)
{
    json_put_name(out, name);
    if (text)
        quote_json(out, text, len);
    else
        buf_add_str(out, "null");
}

void json_put_text(struct buf *out, const char *name, const char *text)
{
    json_put_text_len(out, name, text, text ? strlen(text) : 0);
}

void json_put_int(struct buf *out, const char *name, int64_t number)
{
    json_put_name(out, name);
    if (number < 0)
        buf_add_char(out, '-');
    buf_add_uint(out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

void json_put_uint(struct buf *out, const char *name, uint64_t number)
{
    json_put_name(out, name);
    buf_add_uint(out, number);
}

void json_put_bool(struct buf *out, const char *name, bool value)
{
    json_put_raw(out, name, value ? "true" : "false");
}

void json_put_raw_len(struct buf *out, const char *name, const char *json, size_t len)
{
    json_put_name(out, name);
    if (json)
        buf_add(out, json, len);
    else
        buf_add_str(out, "null");
}

void json_put_raw(struct buf *out, const char *name, const char *json)
{
    json_put_raw_len(out, name, json, json ? strlen(json) : 0);
}
