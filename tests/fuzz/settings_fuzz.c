/* The input is tried as the value of every setting. */
#include "base/settings_table.h"
#include "fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct settings settings = {0};
    const char *text = arena_strndup(&settings.arena, (const char *)data, size);
    for (const struct setting *setting = setting_table; *text && setting->name; setting++) {
        struct error err;
        if (!setting_parse(setting, &settings, text, setting->name, &err))
            assert(err.code == ERR_BAD_SETTING && strstr(err.message, setting->name));
    }
    settings_fini(&settings);
    return 0;
}
