/* A token whose key is not known yet waits for one fetch of its key set (provider.h). */
#pragma once

/* Embed one, zeroed but for `on_keys`, in whatever holds a token that may have to wait. */
struct auth_waiter {
    /* The fetch has ended, well or badly: check the token again, with no waiter. */
    void (*on_keys)(struct auth_waiter *waiter);
    struct auth_waiter **list, *prev, *next;
};

/* Does nothing if `waiter` is not waiting. */
void auth_cancel_wait(struct auth_waiter *waiter);
