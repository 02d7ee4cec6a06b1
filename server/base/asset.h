/* Files that the build compiles in: migrations, and the SQL and web files under server/. */
#pragma once

struct asset {
    const char *path; /* from the top of the source tree */
    const char *text; /* NUL-terminated */
};

/* Sorted by path, and ended by an entry whose path is NULL. */
extern const struct asset assets[];

/* For paths written in the source: a missing one is a bug. */
const char *asset_text(const char *path);
