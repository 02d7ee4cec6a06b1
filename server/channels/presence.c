#include "channels/presence.h"

#include "base/hash.h"

/* Either version may be NULL, and they are the same pointer while nothing has changed. */
struct presence_slot {
    struct presence_id id;
    struct presence_entry *committed, *latest;
    UT_hash_handle hh;
};

static size_t text_bytes(const struct presence_entry *entry)
{
    return strlen(entry->key) + 1 + strlen(entry->state) + 1 +
           (entry->sub ? strlen(entry->sub) + 1 : 0);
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
    struct presence_entry *copy = mem_alloc(sizeof *copy + text_bytes(entry));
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
        presence->bytes -= text_bytes(slot->latest);
    }
    if (slot->latest != slot->committed)
        free(slot->latest);

    slot->latest = latest;
    if (latest) {
        presence->count++;
        presence->bytes += text_bytes(latest);
    }
    presence->has_changes = true;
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

static void adopt_latest(struct presence *presence)
{
    struct presence_slot *slot, *next;
    HASH_ITER (hh, presence->slots, slot, next) {
        if (slot->committed != slot->latest)
            free(slot->committed);
        slot->committed = slot->latest;
        if (!slot->latest) {
            HASH_DEL(presence->slots, slot);
            free(slot);
        }
    }
    presence->has_changes = false;
}

void presence_commit(struct presence *presence,
                     void (*on_diff)(void *context, const presence_changes *diff), void *context)
{
    presence_changes diff = {0};
    size_t index = 0;
    for (const struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next) {
        if (slot->committed != slot->latest)
            VEC_PUSH(&diff, (struct presence_change){slot->committed, slot->latest, index});
        index += slot->latest != NULL;
    }

    if (diff.count)
        on_diff(context, &diff);
    VEC_FINI(&diff);
    adopt_latest(presence);
}

void presence_fini(struct presence *presence)
{
    for (struct presence_slot *slot = presence->slots; slot; slot = slot->hh.next)
        set_latest(presence, slot, NULL);
    adopt_latest(presence);
}
