#include "link.h"

#include "talk.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { CONTINUATION = 0, TEXT = 1, CLOSE = 8, PING = 9, PONG = 10, OPCODE = 0x0F, FINAL = 0x80 };
enum { MASKED = 0x80, LENGTH_16 = 126, LENGTH_64 = 127 };

void watch_start(int poller, int fd, struct watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) != 0)
        talk_die("epoll_ctl: %s", strerror(errno));
}

void watch_poll(int poller, int timeout_ms)
{
    struct epoll_event events[256];
    int count = epoll_wait(poller, events, COUNT_OF(events), timeout_ms);
    for (int i = 0; i < count; i++) {
        struct watch *watch = events[i].data.ptr;
        watch->on_readable(watch);
    }
}

void link_open(struct link *link, int poller, int port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    link->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (link->fd < 0 || connect(link->fd, (struct sockaddr *)&address, sizeof address) != 0)
        talk_die("cannot connect to port %d: %s", port, strerror(errno));
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A reset leaves no TIME_WAIT, which would use up the ports over a long run. */
    setsockopt(link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    watch_start(poller, link->fd, &link->watch);
}

void link_write(struct link *link, const char *data, size_t len)
{
    if (send(link->fd, data, len, MSG_NOSIGNAL) != (ssize_t)len)
        talk_die("send: %s", strerror(errno));
}

bool link_fill(struct link *link)
{
    char chunk[1 << 17];
    ssize_t len = recv(link->fd, chunk, sizeof chunk, 0);
    buf_drop_front(&link->input, link->taken);
    link->taken = 0;
    if (len > 0)
        buf_add(&link->input, chunk, (size_t)len);
    return len > 0;
}

bool link_take_head(struct link *link, struct json_span *head)
{
    const char *start = link->input.data + link->taken;
    const char *end = strstr(start, "\r\n\r\n");
    if (!end)
        return false;
    *head = (struct json_span){start, (size_t)(end - start) + 4};
    link->taken += head->len;
    return true;
}

/* The mask is all zeros, so the payload goes out as it is. */
static void send_frame(struct link *link, int opcode, const char *payload, size_t len)
{
    if (len > UINT16_MAX)
        talk_die("a message to the server is too long");
    struct buf frame = {0};
    buf_add_char(&frame, (char)(FINAL | opcode));
    buf_add_char(&frame, (char)(MASKED | (len < LENGTH_16 ? len : LENGTH_16)));
    if (len >= LENGTH_16)
        buf_add(&frame, &(uint16_t){htons(len)}, 2);
    buf_add(&frame, &(uint32_t){0}, 4);
    buf_add(&frame, payload, len);
    link_write(link, frame.data, frame.len);
    buf_fini(&frame);
}

void link_send_message(struct link *link, const char *text)
{
    send_frame(link, TEXT, text, strlen(text));
}

static bool take_frame(struct link *link, int *flags, struct json_span *payload)
{
    const unsigned char *at = (unsigned char *)link->input.data + link->taken;
    size_t available = link->input.len - link->taken;
    if (available < 2)
        return false;
    size_t head_len = at[1] == LENGTH_64 ? 10 : at[1] == LENGTH_16 ? 4 : 2;
    if (available < head_len)
        return false;
    size_t len = head_len == 2 ? at[1] : 0;
    for (size_t i = 2; i < head_len; i++)
        len = len << 8 | at[i];
    if (available - head_len < len)
        return false;
    *flags = at[0];
    *payload = (struct json_span){(const char *)at + head_len, len};
    link->taken += head_len + len;
    return true;
}

bool link_take_message(struct link *link, struct json_span *message)
{
    for (int flags; take_frame(link, &flags, message);) {
        int opcode = flags & OPCODE;
        if (flags == (FINAL | TEXT))
            return true;
        if (opcode == PING)
            send_frame(link, PONG, message->at, message->len);
        if (opcode >= CLOSE)
            continue;
        if (opcode != CONTINUATION)
            buf_truncate(&link->fragments, 0);
        buf_add(&link->fragments, message->at, message->len);
        *message = (struct json_span){link->fragments.data, link->fragments.len};
        if (flags & FINAL)
            return true;
    }
    return false;
}
