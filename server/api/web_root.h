/*
 * Static files from one folder, for a demo or a small app. Hidden files, and anything that a
 * symbolic link leads to outside the folder, are not served. Files are read on the event loop, so
 * the folder belongs on a local disk.
 */
#pragma once

#include "net/http.h"

/* The folder's real path, which the caller frees. */
MUST_CHECK char *web_root_resolve(const char *folder, struct error *err);

/* Responds and returns true if the request's path names a file under `root`. */
MUST_CHECK bool web_root_serve(const char *root, struct http_exchange *exchange);
