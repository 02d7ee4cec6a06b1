/* Whatever keys a set yields, none verifies a signature that is made up. */
#include "api/auth/jwks.h"
#include "fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const algorithms[] = {"HS256", "RS256", "PS256", "ES256", "EdDSA"};
    struct jwks jwks;
    struct error err;
    if (!jwks_parse(&jwks, (const char *)data, size, true, &err))
        return 0;
    char bytes[64];
    memset(bytes, 7, sizeof bytes);
    struct buf signature = {bytes, sizeof bytes, 0};
    VEC_EACH (key, &jwks.keys)
        for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
            bool valid =
                jwt_key_verify(key, jwt_algorithm_find(algorithms[i]), "a.b", 3, &signature);
            assert(!valid);
        }
    jwks_fini(&jwks);
    return 0;
}
