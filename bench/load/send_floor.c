/*
 * The least that fan-out can cost: a bare send() to each of many loopback sockets, which another
 * process reads. The order is {"sockets","bytes","rate","seconds"}; `rate` is sweeps a second.
 */
#include "link.h"
#include "talk.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void on_readable(struct watch *watch)
{
    struct link *link = CONTAINER_OF(watch, struct link, watch);
    if (!link_fill(link))
        _exit(EXIT_SUCCESS);
    link->taken = link->input.len;
}

static _Noreturn void read_until_closed(int port, size_t count)
{
    int poller = epoll_create1(0);
    struct link *links = mem_alloc(count * sizeof *links);
    for (size_t i = 0; i < count; i++) {
        links[i].watch.on_readable = on_readable;
        link_open(&links[i], poller, port);
    }
    for (;;)
        watch_poll(poller, -1);
}

static struct link *accept_readers(size_t count)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        talk_die("cannot listen on loopback");
    if (fork() == 0)
        read_until_closed(ntohs(address.sin_port), count);
    struct link *links = mem_alloc(count * sizeof *links);
    for (size_t i = 0; i < count; i++) {
        links[i].fd = accept(listener, NULL, NULL);
        setsockopt(links[i].fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    return links;
}

int main(void)
{
    json_t *order = talk_listen();
    size_t count = (size_t)order_number(order, "sockets");
    size_t len = (size_t)order_number(order, "bytes");
    double rate = order_number(order, "rate");
    size_t sweeps = (size_t)(rate * order_number(order, "seconds"));
    if (!count || !sweeps)
        talk_die("scripts/bench runs this program, and gives it an order on standard input");
    struct link *links = accept_readers(count);
    char *message = mem_alloc(len);

    clock_t start = clock();
    for (size_t sweep = 0; sweep < sweeps; sweep++) {
        for (size_t i = 0; i < count; i++)
            link_write(&links[i], message, len);
        usleep((useconds_t)(1e6 / rate));
    }
    double cpu_us = (double)(clock() - start) * 1e6 / CLOCKS_PER_SEC;
    close(links[0].fd);
    wait(NULL);
    talk_answer(json_pack("{sf}", "cpuUsPerMessage", cpu_us / (double)(count * sweeps)));
    free(links);
    free(message);
    return EXIT_SUCCESS;
}
