/* How much memory this process may use, which the default limits follow. */
#pragma once

/* The least of the machine's memory, the limits of its control groups, and its resource limits. */
long memory_limit_bytes(void);
