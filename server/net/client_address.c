#include "net/client_address.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <stdio.h>

enum { IPV4_BITS = 32, IPV6_BITS = 128, IPV6_CLIENT_BYTES = 8, MAX_TEXT_BYTES = 64 };

#define IPV4(a, b, c, d)                             \
    {                                                \
        .s6_addr = { [10] = 0xFF, 0xFF, a, b, c, d } \
    }
#define IPV4_PREFIX(bits) (IPV6_BITS - IPV4_BITS + (bits))

/* Loopback, private, carrier-grade NAT and link-local. */
static const struct ip_range private_ranges[] = {
    {IPV4(127, 0, 0, 0), IPV4_PREFIX(8)},   {IPV4(10, 0, 0, 0), IPV4_PREFIX(8)},
    {IPV4(172, 16, 0, 0), IPV4_PREFIX(12)}, {IPV4(192, 168, 0, 0), IPV4_PREFIX(16)},
    {IPV4(100, 64, 0, 0), IPV4_PREFIX(10)}, {IPV4(169, 254, 0, 0), IPV4_PREFIX(16)},
    {IN6ADDR_LOOPBACK_INIT, IPV6_BITS},     {{.s6_addr = {0xFC}}, 7},
    {{.s6_addr = {0xFE, 0x80}}, 10},
};

static struct in6_addr map_ipv4(struct in_addr ipv4)
{
    struct in6_addr ip = IPV4(0, 0, 0, 0);
    memcpy(&ip.s6_addr[sizeof ip - sizeof ipv4], &ipv4, sizeof ipv4);
    return ip;
}

static bool parse_ip(struct in6_addr *ip, const char *text)
{
    struct in_addr ipv4;
    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, ip) == 1;
    *ip = map_ipv4(ipv4);
    return true;
}

static bool parse_range(struct ip_range *range, const char *text)
{
    char base[MAX_TEXT_BYTES];
    const char *slash = strchrnul(text, '/');
    (void)snprintf(base, sizeof base, "%.*s", (int)(slash - text), text);

    long width = strchr(base, ':') ? IPV6_BITS : IPV4_BITS;
    long bits = width;
    if (*slash && (!text_to_number(slash + 1, &bits) || bits > width))
        return false;
    range->prefix_bits = IPV6_BITS - width + bits;
    return parse_ip(&range->base, base);
}

bool trusted_proxies_parse(struct ip_ranges *proxies, const struct text_list *texts,
                           struct error *err)
{
    proxies->items = mem_alloc((texts->count + 1) * sizeof *proxies->items);
    for (proxies->count = 0; proxies->count < texts->count; proxies->count++)
        if (!parse_range(&proxies->items[proxies->count], texts->items[proxies->count]))
            return error_set(err, ERR_BAD_SETTING, "write it like 10.0.0.7, 10.0.0.0/8 or fd00::/8",
                             "ROWCAST_TRUSTED_PROXIES: %s is not an IP address or a range",
                             texts->items[proxies->count]);
    return true;
}

static bool is_within(const struct in6_addr *ip, const struct ip_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t bytes = (size_t)ranges[i].prefix_bits / 8;
        long bits = ranges[i].prefix_bits % 8;
        if (memcmp(ip, &ranges[i].base, bytes) == 0 &&
            (!bits || (ip->s6_addr[bytes] ^ ranges[i].base.s6_addr[bytes]) >> (8 - bits) == 0))
            return true;
    }
    return false;
}

struct in6_addr peer_ip(const struct sockaddr_storage *peer)
{
    return peer->ss_family == AF_INET ? map_ipv4(((const struct sockaddr_in *)peer)->sin_addr)
                                      : ((const struct sockaddr_in6 *)peer)->sin6_addr;
}

/* One entry of X-Forwarded-For. Some proxies add the port: 192.0.2.1:80, or [2001:db8::1]:80. */
static bool parse_hop(struct in6_addr *ip, const char *start, const char *end)
{
    char copy[MAX_TEXT_BYTES];
    (void)snprintf(copy, sizeof copy, "%.*s", (int)(end - start), start);
    char *text = text_trim(copy);
    if (parse_ip(ip, text))
        return true;
    bool bracketed = *text == '[';
    *strchrnul(text, bracketed ? ']' : ':') = '\0';
    return parse_ip(ip, text + bracketed);
}

/* Steps from a trusted proxy towards the client. False if the list ends before it is reached. */
static bool follow_hops(struct in6_addr *ip, const char *list, const struct ip_ranges *proxies)
{
    for (const char *end = list ? list + strlen(list) : NULL; end;) {
        const char *comma = memrchr(list, ',', (size_t)(end - list));
        if (!parse_hop(ip, comma ? comma + 1 : list, end))
            return false;
        if (!is_within(ip, proxies->items, proxies->count))
            return true;
        end = comma;
    }
    return false;
}

struct client_address client_address_find(struct in6_addr peer, const struct http_headers *headers,
                                          const struct ip_ranges *proxies)
{
    struct client_address client = {.ip = peer};
    if (is_within(&peer, proxies->items, proxies->count))
        client.may_be_proxy =
            !follow_hops(&client.ip, http_headers_get(headers, "x-forwarded-for"), proxies);
    else
        client.may_be_proxy = is_within(&peer, private_ranges, COUNT_OF(private_ranges));

    if (!IN6_IS_ADDR_V4MAPPED(&client.ip))
        memset(&client.ip.s6_addr[IPV6_CLIENT_BYTES], 0, sizeof client.ip - IPV6_CLIENT_BYTES);
    return client;
}
