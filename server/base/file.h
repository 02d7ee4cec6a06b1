/* Reads the files that settings name: the config file, secrets and keys. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/*
 * Blocks. Fills `text`, which is empty, with a small file that the setting or flag `source` names,
 * without its byte order mark. Fails with ERR_BAD_SETTING.
 */
MUST_CHECK bool file_read_text(const char *path, const char *source, struct buf *text,
                               struct error *err);
