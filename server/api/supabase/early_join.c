#include "api/supabase/early_join.h"

#include "base/hash.h"

/*
 * Not every client repeats a refused join, so this goes by the marks of supabase-js: it adds
 * `version` along with the token, always configures presence, and gives a join two equal refs.
 */
bool join_is_early(const struct peer *peer, const struct phoenix_message *join)
{
    return peer->api_key && message_lacks(join->payload, "access_token") &&
           message_lacks(join->payload, "version") &&
           !message_lacks(json_object_get(join->payload, "config"), "presence") &&
           strcmp(join->address.join_ref, join->address.ref) == 0;
}

/* A table that the role cannot read at all does not count: that join is refused anyway. */
static bool may_show_users_more(const struct catalog *catalog, const struct binding *binding,
                                int role_index)
{
    if (binding_is_wildcard(binding))
        return true;
    const struct table *table =
        catalog ? catalog_find(catalog, binding->schema, binding->table) : NULL;
    if (!table || !table->listed || !table_is_readable_by(table, role_index))
        return false;

    for (size_t i = 0; i < table->column_count; i++)
        if (!role_set_has(table->columns[i].readable_by, role_index))
            return true;
    return table->row_security;
}

static bool token_matters(const struct services *services, const struct bindings *bindings,
                          bool has_private_room, int role_index)
{
    if (!services->settings->jwt_secret && !services->settings->jwks.count)
        return false;
    for (size_t i = 0; i < bindings->count; i++)
        if (may_show_users_more(engine_catalog(services->engine), &bindings->items[i], role_index))
            return true;
    return has_private_room;
}

bool early_join_check(struct peer *peer, const char *topic, const struct bindings *bindings,
                      bool has_private_room, const struct identity *identity, struct error *err)
{
    if (!token_matters(peer->services, bindings, has_private_room, identity->role_index) ||
        peer->early_topics.count >= (size_t)peer->services->settings->max_subscriptions)
        return true;

    uint64_t topic_hash = hash_str(topic);
    VEC_EACH (refused, &peer->early_topics)
        if (*refused == topic_hash)
            return true;

    VEC_PUSH(&peer->early_topics, topic_hash);
    return error_set(err, ERR_UNAUTHENTICATED,
                     "the client joins again by itself; await realtime.setAuth() before "
                     "subscribing to save that second",
                     "the join came before the client had looked up its token");
}
