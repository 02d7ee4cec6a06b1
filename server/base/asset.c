#include "base/asset.h"

#include <assert.h>
#include <string.h>

const char *asset_text(const char *path)
{
    const struct asset *asset = assets;
    while (asset->path && strcmp(asset->path, path) != 0)
        asset++;
    assert(asset->path);
    return asset->text;
}
