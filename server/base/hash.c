#include "base/hash.h"

#include <sys/random.h>
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void)
{
    seed = random_u64();
}

uint64_t random_u64(void)
{
    uint64_t number;
    if (getentropy(&number, sizeof number) != 0)
        abort();
    return number;
}

uint64_t hash_bytes(const void *data, size_t len)
{
    return XXH3_64bits_withSeed(data, len, seed);
}

uint64_t hash_more(uint64_t hash, const void *data, size_t len)
{
    /* XXH3 only XORs its seed into a short input, so similar seeds would cancel similar inputs. */
    return XXH3_64bits_withSeed(data, len, XXH3_64bits_withSeed(&hash, sizeof hash, seed));
}
