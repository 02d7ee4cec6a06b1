/*
 * Keeps HTTP connections busy, each sending a request as soon as the last was answered.
 * An order is {"port","connections","seconds","requests":[TEXT…]}; requests are sent in turn.
 */
#include "base/clock.h"
#include "link.h"
#include "talk.h"
#include "tally.h"

#include <sys/epoll.h>
#include <unistd.h>

struct load {
    const json_t *requests;
    size_t sent, open;
    int64_t end_us;
    struct tally tally;
};

struct caller {
    struct link link;
    struct load *load;
    int64_t sent_us;
    bool has_head;
    size_t body_len;
};

static void send_next(struct caller *caller)
{
    struct load *load = caller->load;
    caller->sent_us = clock_us();
    if (caller->sent_us >= load->end_us)
        return;
    const json_t *request =
        json_array_get(load->requests, load->sent++ % json_array_size(load->requests));
    link_write(&caller->link, json_string_value(request), json_string_length(request));
    load->open++;
}

static bool read_head(struct caller *caller)
{
    static const char length_header[] = "\r\ncontent-length:";
    struct json_span head;
    if (!link_take_head(&caller->link, &head))
        return false;
    if (strncmp(head.at, "HTTP/1.1 2", strlen("HTTP/1.1 2")) != 0)
        talk_die("the server answered: %.800s", head.at);
    const char *length = strcasestr(head.at, length_header);
    bool has_body = length && length < head.at + head.len;
    caller->body_len = has_body ? strtoul(length + strlen(length_header), NULL, 10) : 0;
    caller->has_head = true;
    return true;
}

static void on_readable(struct watch *watch)
{
    struct caller *caller = CONTAINER_OF(watch, struct caller, link.watch);
    struct link *link = &caller->link;
    if (!link_fill(link))
        talk_die("the server closed a connection");
    if ((!caller->has_head && !read_head(caller)) ||
        link->input.len - link->taken < caller->body_len)
        return;
    link->taken += caller->body_len;
    caller->has_head = false;
    caller->load->open--;
    tally_add(&caller->load->tally, clock_us() - caller->sent_us);
    send_next(caller);
}

static json_t *run(int poller, const json_t *order)
{
    int64_t start_us = clock_us();
    struct load load = {
        .requests = json_object_get(order, "requests"),
        .end_us = start_us + (int64_t)(order_number(order, "seconds") * 1e6),
    };
    size_t count = (size_t)order_number(order, "connections");
    struct caller *callers = mem_alloc(count * sizeof *callers);
    for (size_t i = 0; i < count; i++) {
        callers[i] = (struct caller){.link.watch.on_readable = on_readable, .load = &load};
        link_open(&callers[i].link, poller, (int)order_number(order, "port"));
        send_next(&callers[i]);
    }
    while (load.open)
        watch_poll(poller, 100);
    double seconds = (double)(clock_us() - start_us) / 1e6;
    for (size_t i = 0; i < count; i++) {
        close(callers[i].link.fd);
        buf_fini(&callers[i].link.input);
    }
    free(callers);
    return json_pack("{sf so}", "seconds", seconds, "latency", tally_describe(&load.tally));
}

int main(void)
{
    int poller = epoll_create1(0);
    for (json_t *order; (order = talk_listen()); json_decref(order))
        talk_answer(run(poller, order));
    return EXIT_SUCCESS;
}
