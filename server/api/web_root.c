#include "api/web_root.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 16 * 1024 * 1024 };

char *web_root_resolve(const char *folder, struct error *err)
{
    struct buf inside = {0};
    buf_printf(&inside, "%s/.", folder);
    char *root = realpath(inside.data, NULL);
    if (!root)
        error_fill(err, ERR_BAD_SETTING, "name a folder that exists", "ROWCAST_WEB_ROOT: %s: %s",
                   folder, strerror(errno));
    buf_fini(&inside);
    return root;
}

static const char *content_type(const char *path)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".mjs", "text/javascript; charset=utf-8"},
        {".txt", "text/plain; charset=utf-8"},
        {".json", "application/json"},
        {".map", "application/json"},
        {".wasm", "application/wasm"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
        {".jpg", "image/jpeg"},
        {".jpeg", "image/jpeg"},
        {".gif", "image/gif"},
        {".webp", "image/webp"},
        {".ico", "image/x-icon"},
        {".woff2", "font/woff2"},
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

/* The caller frees the result. NULL if there is no such file to serve. */
static char *locate(const char *root, const char *path)
{
    struct buf wanted = {0};
    buf_printf(&wanted, "%s%s%s", root, path, path[strlen(path) - 1] == '/' ? "index.html" : "");
    char *real = realpath(wanted.data, NULL);
    buf_fini(&wanted);
    size_t root_len = strlen(root);
    if (real && strncmp(real, root, root_len) == 0 && real[root_len] == '/' &&
        !strstr(real + root_len, "/."))
        return real;
    free(real);
    return NULL;
}

static bool read_file(const char *path, struct buf *contents)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    struct stat about;
    ssize_t len = -1;
    if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode) && about.st_size <= MAX_FILE_BYTES)
        len = read(fd, buf_reserve(contents, (size_t)about.st_size), (size_t)about.st_size);
    close(fd);
    buf_truncate(contents, len < 0 ? 0 : (size_t)len);
    return len >= 0;
}

bool web_root_serve(const char *root, struct http_exchange *exchange)
{
    char *path = locate(root, http_request(exchange)->path);
    struct buf contents = {0};
    bool found = path && read_file(path, &contents);
    if (found) {
        http_add_header(exchange, "Cache-Control", "no-cache");
        http_respond(exchange, 200, content_type(path), contents.data, contents.len);
    }
    buf_fini(&contents);
    free(path);
    return found;
}
