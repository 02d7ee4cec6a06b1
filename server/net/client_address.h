/*
 * Where a request comes from, for limits that apply to an address.
 *
 * That is the TCP peer, unless the peer is one of ROWCAST_TRUSTED_PROXIES. Each proxy appends its
 * own peer to X-Forwarded-For, so that list is read from the right, up to the first address that is
 * not a trusted proxy. Whatever stands further left was written by the client, and is ignored.
 */
#pragma once

#include "base/settings.h"
#include "net/headers.h"

#include <netinet/in.h>

struct client_address {
    /*
     * Equal for requests that count as one client's. IPv4 is mapped into IPv6. Of an IPv6 address
     * only the first 64 bits are kept, since one subscriber can use all of the rest.
     */
    struct in6_addr ip;
    /*
     * Many clients may be behind `ip`: the peer is trusted but did not name the client, or is not
     * trusted and has a loopback or private address. A forwarding header alone does not count,
     * since any client can send one.
     */
    bool may_be_proxy;
};

/* A CIDR range. */
struct ip_range {
    struct in6_addr base;
    long prefix_bits;
};

struct ip_ranges {
    struct ip_range *items; /* the owner frees them */
    size_t count;
};

/* Parses ROWCAST_TRUSTED_PROXIES: addresses, and ranges such as 10.0.0.0/8 or fd00::/8. */
MUST_CHECK bool trusted_proxies_parse(struct ip_ranges *proxies, const struct text_list *texts,
                                      struct error *err);

/* The IP address in what accept() gave. */
struct in6_addr peer_ip(const struct sockaddr_storage *peer);

struct client_address client_address_find(struct in6_addr peer, const struct http_headers *headers,
                                          const struct ip_ranges *proxies);
