/* Gets a key set's text. Errors leave the URL out, since it may hold credentials. */
#include "api/auth/jwks.h"

#include "base/file.h"

#include <curl/curl.h>
#include <strings.h>

enum { FETCH_TIMEOUT_MS = 5000, MAX_REDIRECTS = 3, MAX_BODY_BYTES = 1 << 20, HTTP_OK = 200 };

static bool is_https(const char *location)
{
    return strncasecmp(location, "https://", strlen("https://")) == 0;
}

bool jwks_location_is_url(const char *location)
{
    return is_https(location) || strncasecmp(location, "http://", strlen("http://")) == 0;
}

static size_t on_data(char *data, size_t size, size_t count, void *context)
{
    struct buf *body = context;
    if (body->len + size * count > MAX_BODY_BYTES)
        return 0;
    buf_add(body, data, size * count);
    return size * count;
}

static int on_progress(void *cancelled, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    return cancelled && atomic_load((atomic_bool *)cancelled);
}

static bool fetch(const char *url, atomic_bool *cancelled, struct buf *body, struct error *err)
{
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "rowcast/" ROWCAST_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)FETCH_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, is_https(url) ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, cancelled);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    CURLcode outcome = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);

    static const char hint[] = "check the URL, and that this machine can reach it";
    if (outcome != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, hint, "cannot fetch ROWCAST_JWKS: %s",
                         outcome == CURLE_WRITE_ERROR ? "it is larger than 1MB"
                                                      : curl_easy_strerror(outcome));
    return status == HTTP_OK ||
           error_set(err, ERR_UNAVAILABLE, hint, "cannot fetch ROWCAST_JWKS: HTTP %ld", status);
}

bool jwks_load(struct jwks *jwks, const char *location, atomic_bool *cancelled, struct error *err)
{
    struct buf text = {0};
    bool is_url = jwks_location_is_url(location);
    bool ok = (is_url ? fetch(location, cancelled, &text, err)
                      : file_read_text(location, "ROWCAST_JWKS", &text, err)) &&
              jwks_parse(jwks, buf_str(&text), text.len, !is_url, err);
    buf_fini(&text);
    return ok;
}
