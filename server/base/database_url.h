/*
 * A database URL as people paste it, made fit for libpq. Every URL goes through here once, when it
 * is read from a setting or an option.
 *
 * libpq and PostgreSQL quote the host, the port, the user and the database in their errors. A
 * password with an unescaped `/` or `@` spills into those, so such a URL is refused before it is
 * ever used. Errors about a connection are then safe to log as they are.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/*
 * Takes a URL or `keyword=value` pairs. Schemes and parameters of other tools, such as Prisma,
 * JDBC and SQLAlchemy, are translated, passed over or named in the error, which never quotes a
 * value. `source` names the setting or option. The result lives in `arena`; NULL on failure.
 */
MUST_CHECK const char *database_url_normalise(struct arena *arena, const char *text,
                                              const char *source, struct error *err);
