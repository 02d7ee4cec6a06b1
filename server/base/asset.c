#include "base/asset.h"

#include <assert.h>
#include <string.h>

const struct asset *asset_find(const char *path)
{
    for (const struct asset *asset = assets; asset->path; asset++)
        if (strcmp(asset->path, path) == 0)
            return asset;
    return NULL;
}

const char *asset_text(const char *path)
{
    const struct asset *asset = asset_find(path);
    assert(asset);
    return asset->text;
}
