/* What handlers and protocols can rely on, from a real server on loopback. */
#include "api/monitoring.h"
#include "base/metrics.h"
#include "net/socket.h"
#include "net/stream.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <setjmp.h>
#include <unistd.h>

#include <cmocka.h>

enum { LIMIT = 1000000, READ_BYTES = 4096, PATIENCE_SECONDS = 60 };

struct rig {
    struct settings settings;
    struct ev_loop *loop;
    struct http_server *http;
    struct socket_server *sockets;
    int client;

    struct http_exchange *held;
    struct socket *socket;
    char *cookies;
    bool abandoned;
};

static void *on_opened(void *context, struct socket *socket, const struct http_exchange *exchange)
{
    struct rig *rig = context;
    rig->socket = socket;
    const char *cookies = http_header(exchange, "cookie");
    rig->cookies = mem_strdup(cookies ? cookies : "");
    return rig;
}

static void echo(void *state, const char *data, size_t len, bool binary)
{
    struct rig *rig = state;
    buf_add(socket_compose(rig->socket), data, len);
    socket_send_after(rig->socket, (struct shared_bytes){0}, binary);
}

static void on_closed(void *state)
{
    free(((struct rig *)state)->cookies);
}

static void on_request(void *context, struct http_exchange *exchange)
{
    static const struct socket_protocol protocol = {
        .opened = on_opened, .received = echo, .closed = on_closed};
    struct rig *rig = context;
    if (http_request(exchange)->wants_websocket)
        socket_accept(rig->sockets, exchange, &protocol, rig);
    else if (strcmp(http_request(exchange)->path, "/slow") == 0)
        rig->held = exchange;
    else
        monitoring_respond(exchange, false, "own_total 7\n");
}

static int start(void **state)
{
    struct rig *rig = *state = mem_alloc(sizeof *rig);
    struct error err;
    rig->settings = (struct settings){.admin_listen = "127.0.0.1:0",
                                      .max_connections = 10,
                                      .max_message_rate = LIMIT,
                                      .max_message_bytes = LIMIT,
                                      .max_socket_queue_bytes = LIMIT,
                                      .max_total_queue_bytes = LIMIT,
                                      .ping_interval_ms = LIMIT};
    rig->loop = ev_loop_new(EVFLAG_NOENV);
    rig->http = http_server_new(rig->loop, &rig->settings, &err);
    rig->sockets = socket_server_new(rig->http, &err);
    struct http_site site = monitoring_site(&rig->settings, on_request, rig);
    const char *name = http_server_listen(rig->http, &site, &err);

    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port =
                                      htons((uint16_t)strtol(strchr(name, ':') + 1, NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    rig->client = socket(AF_INET, SOCK_STREAM, 0);
    return rig->client < 0 || connect(rig->client, (struct sockaddr *)&address, sizeof address);
}

static int stop(void **state)
{
    struct rig *rig = *state;
    close(rig->client);
    http_server_free(rig->http);
    socket_server_free(rig->sockets);
    ev_loop_destroy(rig->loop);
    free(rig);
    return 0;
}

static void say(struct rig *rig, const char *text)
{
    assert_int_equal(write(rig->client, text, strlen(text)), strlen(text));
}

static void await_answer(struct rig *rig, const char *part)
{
    struct buf answer = {0};
    while (!strstr(buf_str(&answer), part)) {
        ev_run(rig->loop, EVRUN_ONCE);
        ssize_t len = recv(rig->client, buf_reserve(&answer, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
        buf_truncate(&answer, answer.len + (len > 0 ? (size_t)len : 0));
    }
    buf_fini(&answer);
}

static void any_command_can_serve_health_and_metrics(void **state)
{
    say(*state, "GET /readyz HTTP/1.1\r\nHost: a\r\n\r\n");
    await_answer(*state, "not ready\n");
    say(*state, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n");
    await_answer(*state, "own_total 7\n# HELP");
}

static void pipelined_requests_are_read_no_faster_than_they_are_served(void **state)
{
    enum { TURNS = 200, REQUESTS = 4000, MOST_HELD_BYTES = 200000 };
    struct rig *rig = *state;
    struct buf requests = {0};
    for (int i = 0; i < REQUESTS; i++)
        buf_add_str(&requests, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n");

    for (size_t turn = 0, sent = 0; turn < TURNS; turn++) {
        ssize_t len = send(rig->client, requests.data + sent, requests.len - sent, MSG_DONTWAIT);
        sent = (sent + (len > 0 ? (size_t)len : 0)) % requests.len;
        ev_run(rig->loop, EVRUN_NOWAIT);
        assert_in_range(metric_get(METRIC_QUEUED_BYTES), 0, MOST_HELD_BYTES);
    }
    await_answer(rig, "ok\n");
    buf_fini(&requests);
}

static struct tls_context *self_signed_context(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *cert = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(cert), 0);
    X509_gmtime_adj(X509_getm_notAfter(cert), 0);
    assert_true(X509_set_pubkey(cert, key) && X509_sign(cert, key, EVP_sha256()));

    char path[] = "/tmp/rowcast-cert-XXXXXX";
    BIO *file = BIO_new_fd(mkstemp(path), BIO_CLOSE);
    assert_true(PEM_write_bio_X509(file, cert) &&
                PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    BIO_free(file);
    X509_free(cert);
    EVP_PKEY_free(key);

    struct tls_context *tls = tls_context_new(path, path, &(struct error){0});
    assert_non_null(tls);
    unlink(path);
    return tls;
}

static void read_handshake(void *stream)
{
    char data[STREAM_MIN_READ_BYTES];
    assert_int_equal(stream_read(stream, data, sizeof data), 0);
}

static int count_answered(SSL **clients, int count)
{
    int answered = 0;
    for (int i = 0; i < count; i++)
        answered += recv(SSL_get_fd(clients[i]), &(char){0}, 1, MSG_PEEK) == 1;
    return answered;
}

static void a_burst_of_handshakes_is_spread_over_turns(void **state)
{
    (void)state;
    enum { CLIENTS = 300 };
    static const struct stream_events events = {.readable = read_handshake};
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV | EVBACKEND_POLL); /* it reports all at once */
    struct tls_context *tls = self_signed_context();
    SSL_CTX *client_tls = SSL_CTX_new(TLS_client_method());
    struct stream *streams[CLIENTS];
    SSL *clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
        streams[i] = stream_new(loop, ends[0], tls);
        stream_set_owner(streams[i], &events, streams[i]);
        clients[i] = SSL_new(client_tls);
        SSL_set_fd(clients[i], ends[1]);
        assert_int_equal(SSL_connect(clients[i]), -1);
    }

    ev_run(loop, EVRUN_ONCE);
    assert_in_range(count_answered(clients, CLIENTS), 1, CLIENTS - 1);
    while (count_answered(clients, CLIENTS) < CLIENTS)
        ev_run(loop, EVRUN_ONCE);

    for (int i = 0; i < CLIENTS; i++) {
        stream_free(streams[i]);
        close(SSL_get_fd(clients[i]));
        SSL_free(clients[i]);
    }
    SSL_CTX_free(client_tls);
    tls_context_free(tls);
    ev_loop_destroy(loop);
}

static void on_abandoned(void *context)
{
    struct rig *rig = context;
    rig->abandoned = http_is_abandoned(rig->held);
    http_respond(rig->held, 503, NULL, "", 0);
}

static void a_handler_learns_that_its_client_has_left(void **state)
{
    struct rig *rig = *state;
    say(rig, "GET /slow HTTP/1.1\r\nHost: a\r\n\r\nGET /pipelined HTTP/1.1\r\n");
    while (!rig->held)
        ev_run(rig->loop, EVRUN_ONCE);
    assert_false(http_is_abandoned(rig->held));
    http_on_abandoned(rig->held, on_abandoned, rig);

    shutdown(rig->client, SHUT_RDWR);
    while (!rig->abandoned)
        ev_run(rig->loop, EVRUN_ONCE);
}

static void a_socket_has_its_address_and_headers_and_carries_binary(void **state)
{
    struct rig *rig = *state;
    say(rig, "GET / HTTP/1.1\r\nHost: a\r\nCookie: a=1\r\nUpgrade: websocket\r\nCOOKIE: b=2 \r\n"
             "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
             "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n");
    await_answer(rig, "\r\n\r\n");
    assert_string_equal(rig->cookies, "a=1; b=2");
    char text[INET6_ADDRSTRLEN];
    assert_string_equal(inet_ntop(AF_INET6, &socket_client(rig->socket)->ip, text, sizeof text),
                        "::ffff:127.0.0.1");

    say(rig, "\202\202\1\1\1\1\376\375");
    await_answer(rig, "\202\2\377\374");
}

static void a_client_is_the_last_hop_that_is_not_trusted(void **state)
{
    (void)state;
    static const struct {
        const char *peer, *header, *value, *client;
        bool may_be_proxy;
    } cases[] = {
        {"::ffff:192.0.2.1", "A", "b", "::ffff:192.0.2.1", false},
        {"2001:db8:1:2:3:4:5:6", "A", "b", "2001:db8:1:2::", false},
        {"::ffff:192.0.2.1", "X-Forwarded-For", "192.0.2.9", "::ffff:192.0.2.1", false},
        {"::ffff:192.0.2.1", "Forwarded", "for=192.0.2.9", "::ffff:192.0.2.1", false},
        {"::ffff:172.31.0.1", "A", "b", "::ffff:172.31.0.1", true},
        {"::1", "A", "b", "::", true},
        {"::ffff:10.0.16.1", "X-Forwarded-For", "192.0.2.9", "::ffff:10.0.16.1", true},
        {"::ffff:10.0.15.1", "X-Forwarded-For", "192.0.2.9", "::ffff:192.0.2.9", false},
        {"fd00::1", "X-Forwarded-For", "192.0.2.6, 192.0.2.9:80 ,192.0.2.7", "::ffff:192.0.2.9",
         false},
        {"fd00::1", "X-Forwarded-For", "forged,[2001:db8::5]:80", "2001:db8::", false},
        {"fd00::1", "X-Forwarded-For", "192.0.2.9, unknown", "fd00::", true},
        {"fd00::1", "A", "b", "fd00::", true},
    };
    struct ip_ranges proxies;
    struct error err;
    struct text_list named = {(const char *[]){"10.0.0.0/20", "192.0.2.7", "fd00::/8"}, 3};
    assert_true(trusted_proxies_parse(&proxies, &named, &err));

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf fields = {0};
        buf_printf(&fields, "%s%c%s%c", cases[i].header, 0, cases[i].value, 0);
        struct http_headers *headers = http_headers_new(fields.data, fields.len);
        struct in6_addr peer;
        assert_int_equal(inet_pton(AF_INET6, cases[i].peer, &peer), 1);

        struct client_address client = client_address_find(peer, headers, &proxies);
        char text[INET6_ADDRSTRLEN];
        assert_string_equal(inet_ntop(AF_INET6, &client.ip, text, sizeof text), cases[i].client);
        assert_int_equal(client.may_be_proxy, cases[i].may_be_proxy);

        /* While no proxy is named, no header changes anything. */
        struct http_headers *none = http_headers_new("", 0);
        client = client_address_find(peer, headers, &(struct ip_ranges){0});
        struct client_address bare = client_address_find(peer, none, &(struct ip_ranges){0});
        assert_memory_equal(&client.ip, &bare.ip, sizeof bare.ip);
        assert_int_equal(client.may_be_proxy, bare.may_be_proxy);
        free(none);
        free(headers);
        buf_fini(&fields);
    }
    free(proxies.items);

    const char *wrong[] = {"10.0.0.0/33", "10.0.0.0/", "proxy.example", "::/129", "10.0.0"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(trusted_proxies_parse(&proxies, &(struct text_list){&wrong[i], 1}, &err));
        free(proxies.items);
    }
}

int main(void)
{
    alarm(PATIENCE_SECONDS); /* a wait that never ends fails the test */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_command_can_serve_health_and_metrics, start, stop),
        cmocka_unit_test_setup_teardown(a_handler_learns_that_its_client_has_left, start, stop),
        cmocka_unit_test_setup_teardown(a_socket_has_its_address_and_headers_and_carries_binary,
                                        start, stop),
        cmocka_unit_test_setup_teardown(pipelined_requests_are_read_no_faster_than_they_are_served,
                                        start, stop),
        cmocka_unit_test(a_burst_of_handshakes_is_spread_over_turns),
        cmocka_unit_test(a_client_is_the_last_hop_that_is_not_trusted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
