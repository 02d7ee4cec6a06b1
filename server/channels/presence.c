#include "channels/presence.h"

#include "base/hash.h"

#include <utlist.h>

/* The names, brackets and ids that a protocol puts around an entry. */
enum { ENTRY_FRAMING_BYTES = 80 };

/* Either version may be NULL, and they are the same pointer while nothing has changed. */
struct presence_slot {
    struct presence_id id;
    struct presence_entry *committed, *latest;
    bool is_due;                       /* in the commit under way */
    struct presence_slot *prev, *next; /* among the changed */
    UT_hash_handle hh;
};

size_t presence_entry_bytes(const struct presence_entry *entry)
{
    return ENTRY_FRAMING_BYTES + strlen(entry->key) + strlen(entry->state) +
           (entry->sub ? strlen(entry->sub) : 0);
}

static const char *copy_text(char **room, const char *text)
{
    const char *copy = *room;
    *room = stpcpy(*room, text) + 1;
    return copy;
}

/* One allocation, which holds the texts too. */
static struct presence_entry *entry_copy(const struct presence_entry *entry)
{
    struct presence_entry *copy = mem_alloc(sizeof *copy + presence_entry_bytes(entry));
    char *room = (char *)(copy + 1);
    *copy = *entry;
    copy->key = copy_text(&room, entry->key);
    copy->state = copy_text(&room, entry->state);
    copy->sub = entry->sub ? copy_text(&room, entry->sub) : NULL;
    return copy;
}

static struct presence_slot *find_slot(const struct presence *presence, struct presence_id id)
{
    struct presence_slot *slot;
    HASH_FIND(hh, presence->slots, &id, sizeof id, slot);
    return slot;
}

static void set_latest(struct presence *presence, struct presence_slot *slot,
                       struct presence_entry *latest)
{
    if (slot->latest) {
        presence->count--;
        presence->bytes -= presence_entry_bytes(slot->latest);
    }
    if (slot->latest != slot->committed)
        free(slot->latest);

    slot->latest = latest;
    if (latest) {
        presence->count++;
        presence->bytes += presence_entry_bytes(latest);
    }
    if (!slot->prev)
        DL_APPEND(presence->changed, slot);
}

void presence_put(struct presence *presence, const struct presence_entry *entry)
{
    struct presence_slot *slot = find_slot(presence, entry->id);
    if (!slot) {
        slot = mem_alloc(sizeof *slot);
        slot->id = entry->id;
        HASH_ADD(hh, presence->slots, id, sizeof slot->id, slot);
    }
    if (slot->latest && slot->latest->version == entry->version)
        return;

    bool is_back = slot->committed && slot->committed->version == entry->version;
    set_latest(presence, slot, is_back ? slot->committed : entry_copy(entry));
}

void presence_remove(struct presence *presence, struct presence_id id)
{
    struct presence_slot *slot = find_slot(presence, id);
    if (slot && slot->latest)
        set_latest(presence, slot, NULL);
}

void presence_remove_instance(struct presence *presence, uint64_t instance)
{
    for (struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next)
        if (slot->id.instance == instance && slot->latest)
            set_latest(presence, slot, NULL);
}

const struct presence_entry *presence_find(const struct presence *presence, struct presence_id id)
{
    const struct presence_slot *slot = find_slot(presence, id);
    return slot ? slot->latest : NULL;
}

static void add_arrival(presence_changes *entries, const struct presence_entry *entry)
{
    struct presence_change arrival = {.after = entry, .index = entries->count};
    VEC_PUSH(entries, arrival);
}

void presence_list_instance(const struct presence *presence, uint64_t instance,
                            presence_changes *entries)
{
    for (const struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next)
        if (slot->id.instance == instance && slot->latest)
            add_arrival(entries, slot->latest);
}

void presence_list(const struct presence *presence, presence_changes *entries)
{
    for (const struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next)
        if (slot->committed)
            add_arrival(entries, slot->committed);
}

static void choose_due(struct presence *presence, size_t max_bytes)
{
    size_t bytes = 0;
    for (struct presence_slot *slot = presence->changed; slot; slot = slot->next) {
        bool is_free = !slot->latest || slot->latest == slot->committed;
        slot->is_due = is_free || bytes <= max_bytes;
        if (!is_free)
            bytes += presence_entry_bytes(slot->latest);
    }
}

static void adopt_due(struct presence *presence)
{
    struct presence_slot *slot, *next;
    DL_FOREACH_SAFE (presence->changed, slot, next) {
        if (!slot->is_due)
            continue;
        DL_DELETE(presence->changed, slot);
        slot->prev = NULL;
        slot->is_due = false;

        if (slot->committed != slot->latest)
            free(slot->committed);
        slot->committed = slot->latest;
        if (!slot->latest) {
            HASH_DEL(presence->slots, slot);
            free(slot);
        }
    }
}

void presence_commit(struct presence *presence, size_t max_bytes,
                     void (*on_diff)(void *context, const presence_changes *diff), void *context)
{
    choose_due(presence, max_bytes);
    presence_changes diff = {0};
    size_t index = 0;
    for (const struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next) {
        const struct presence_entry *after = slot->is_due ? slot->latest : slot->committed;
        if (slot->committed != after)
            VEC_PUSH(&diff, (struct presence_change){slot->committed, after, index});
        index += after != NULL;
    }

    if (diff.count)
        on_diff(context, &diff);
    VEC_FINI(&diff);
    adopt_due(presence);
}

void presence_fini(struct presence *presence)
{
    for (struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next)
        set_latest(presence, slot, NULL);
    choose_due(presence, 0);
    adopt_due(presence);
}
