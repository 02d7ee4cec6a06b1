#include "api/auth/api_key.h"

#include "base/text.h"

#include <string.h>

/* "eyJ" is base64 for the start of a JSON object. */
static bool looks_like_jwt(const char *key)
{
    return text_starts_with(key, "eyJ") && strchr(key, '.');
}

bool api_key_choose_token(const char *bearer, const char *api_key, const char **token,
                          struct error *err)
{
    if (bearer && !text_starts_with(bearer, "sb_") && (!api_key || strcmp(bearer, api_key) != 0)) {
        *token = bearer;
        return true;
    }
    const char *key = api_key ? api_key : bearer;
    *token = key && looks_like_jwt(key) ? key : NULL;
    /* Treating it as anonymous would give its owner empty results and no reason. */
    return !key || !text_starts_with(key, "sb_secret_") ||
           error_set(err, ERR_INVALID_TOKEN, "use a JWT whose role is in ROWCAST_ROLES",
                     "Supabase's secret keys are not supported");
}
