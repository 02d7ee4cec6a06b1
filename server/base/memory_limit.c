#include "base/memory_limit.h"

#include "base/mem.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

/* LONG_MAX if the file is missing, or says "max". */
static long read_limit(const char *path)
{
    char text[32] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return LONG_MAX;
    long bytes = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : 0;
    (void)fclose(file);
    return bytes > 0 ? bytes : LONG_MAX;
}

/* Every group above it limits it too. In a container, only the topmost may be visible. */
static long group_limit(const char *mount, char *group, const char *file)
{
    long least = LONG_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[PATH_MAX];
        *end = '\0';
        (void)snprintf(path, sizeof path, "%s%s/%s", mount, group, file);
        long bytes = read_limit(path);
        least = MIN(least, bytes);
    }
    return least;
}

/* The lines are "0::/GROUP" for version 2 of control groups, and "N:memory:/GROUP" for version 1.
 */
static long control_group_limit(void)
{
    long least = LONG_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return least;

    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        char *version_1 = strstr(line, ":memory:");
        long bytes = LONG_MAX;
        if (version_1)
            bytes = group_limit("/sys/fs/cgroup/memory", version_1 + strlen(":memory:"),
                                "memory.limit_in_bytes");
        else if (strncmp(line, "0::", strlen("0::")) == 0)
            bytes = group_limit("/sys/fs/cgroup", line + strlen("0::"), "memory.max");
        least = MIN(least, bytes);
    }
    (void)fclose(groups);
    return least;
}

long memory_limit_bytes(void)
{
    long physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    long least = control_group_limit();
    if (physical > 0 && physical < least)
        least = physical;

    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA, RLIMIT_RSS};
    for (size_t i = 0; i < COUNT_OF(resources); i++) {
        struct rlimit limit;
        if (getrlimit(resources[i], &limit) == 0 && limit.rlim_cur < (rlim_t)least)
            least = (long)limit.rlim_cur;
    }
    return least;
}
