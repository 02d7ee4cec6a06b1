#include "cdc/provision/repair.h"

#include "base/hash.h"
#include "cdc/provision/triggers.h"

static struct claim claim_on(const struct blueprint *blueprint, Oid relation)
{
    VEC_EACH (claim, &blueprint->claims)
        if (claim->relation == relation)
            return *claim;
    return (struct claim){0};
}

enum cover blueprint_wanted_cover(const struct blueprint *blueprint, const struct fitting *fitting)
{
    const struct source *source = coverage_first(blueprint->coverage, fitting->oid);
    if (!source || blueprint->mode == CAPTURE_API)
        return COVER_NONE;
    if (source->relation->kind != TABLE_PLAIN && source->relation->kind != TABLE_PARTITIONED)
        return COVER_NONE;
    return blueprint->mode == CAPTURE_WAL && fitting->publishable ? COVER_WAL : COVER_TRIGGERS;
}

bool blueprint_lists(const struct blueprint *blueprint, Oid relation)
{
    for (struct source *source = coverage_first(blueprint->coverage, relation); source;
         source = coverage_next(blueprint->coverage, source))
        if (source->table->listed && source->keyed)
            return true;
    return false;
}

static void init_triggers(struct trigger_set *set, const struct blueprint *blueprint,
                          const struct fitting *fitting, bool listed)
{
    const struct source *source = coverage_first(blueprint->coverage, fitting->oid);
    trigger_set_init(set, source->relation, fitting, listed);
}

static bool has_triggers(const struct blueprint *blueprint, const struct fitting *fitting,
                         bool listed)
{
    struct trigger_set set;
    init_triggers(&set, blueprint, fitting, listed);
    bool installed = trigger_set_is_installed(&set, fitting->triggers);
    trigger_set_fini(&set);
    return installed;
}

/* Triggers that another instance chose will do, whichever way their keys travel. */
static enum cover current_cover(const struct blueprint *blueprint, const struct fitting *fitting)
{
    enum cover wanted = blueprint_wanted_cover(blueprint, fitting);
    if (wanted == COVER_NONE || (wanted == COVER_WAL && *fitting->publication_stamp))
        return wanted;
    return has_triggers(blueprint, fitting, true) || has_triggers(blueprint, fitting, false)
               ? COVER_TRIGGERS
               : COVER_NONE;
}

void blueprint_assess(const struct blueprint *blueprint, const struct fitting *fitting)
{
    enum cover cover = current_cover(blueprint, fitting);
    for (struct source *source = coverage_first(blueprint->coverage, fitting->oid); source;
         source = coverage_next(blueprint->coverage, source)) {
        source->cover = cover;
        if (cover == COVER_NONE)
            continue;
        source->stamp =
            hash_str(cover == COVER_WAL ? fitting->publication_stamp : fitting->trigger_stamp);
        for (size_t i = 0; i < source->table->key.count; i++) {
            const char *name = source->table->key.items[i]->name;
            source->stamp = hash_more(source->stamp, name, strlen(name));
        }
    }
}

void repair_unpublish(struct buf *sql, struct blueprint *blueprint, const struct fitting *fitting)
{
    bool needed = blueprint_wanted_cover(blueprint, fitting) == COVER_WAL ||
                  claim_on(blueprint, fitting->oid).published;
    if (fitting->published && (!fitting->publishable || (blueprint->tidy && !needed)))
        buf_printf(sql, "ALTER PUBLICATION rowcast_live DROP TABLE ONLY %s;\n", fitting->sql_name);
}

static void install_triggers(struct buf *sql, struct blueprint *blueprint,
                             const struct fitting *fitting)
{
    /* Keys are taken off the channel only at start, so two instances cannot take turns at it. */
    bool listed = blueprint_lists(blueprint, fitting->oid) ||
                  claim_on(blueprint, fitting->oid).listed ||
                  (!blueprint->tidy && has_triggers(blueprint, fitting, true));
    struct trigger_set set;
    init_triggers(&set, blueprint, fitting, listed);
    if (!trigger_set_is_installed(&set, fitting->triggers)) {
        /* Replacing a sound function would cast doubt on the other tables that use it. */
        struct buf word = {0};
        buf_printf(&word, " %s", set.function.data);
        if (!strstr(buf_str(&blueprint->functions), word.data)) {
            trigger_set_add_function_sql(sql, &set);
            buf_add_str(&blueprint->functions, word.data);
        }
        buf_fini(&word);
        trigger_set_add_install_sql(sql, &set, fitting->trigger_names);
    }
    trigger_set_fini(&set);
}

void repair_capture(struct buf *sql, struct blueprint *blueprint, const struct fitting *fitting)
{
    enum cover wanted = blueprint_wanted_cover(blueprint, fitting);
    if (wanted == COVER_TRIGGERS)
        install_triggers(sql, blueprint, fitting);
    /*
     * Without the lock, a transaction that is writing meanwhile would go unreported, and in
     * releases from before 2025 could keep later ones unreported too.
     */
    if (wanted == COVER_WAL && !fitting->published)
        buf_printf(sql,
                   "LOCK %s IN SHARE ROW EXCLUSIVE MODE;\n"
                   "ALTER PUBLICATION rowcast_live ADD TABLE ONLY %s;\n",
                   fitting->sql_name, fitting->sql_name);
}

static bool triggers_are_needless(const struct blueprint *blueprint, const struct fitting *fitting)
{
    if (blueprint->mode == CAPTURE_API)
        return blueprint->tidy;
    if (claim_on(blueprint, fitting->oid).triggered)
        return false;
    if (blueprint->mode == CAPTURE_WAL)
        return blueprint->ends_fallback && current_cover(blueprint, fitting) == COVER_WAL;
    return blueprint->tidy && blueprint_wanted_cover(blueprint, fitting) == COVER_NONE;
}

void repair_drop_triggers(struct buf *sql, struct blueprint *blueprint,
                          const struct fitting *fitting)
{
    if (triggers_are_needless(blueprint, fitting))
        blueprint->triggers_dropped =
            triggers_add_drop_sql(sql, fitting->sql_name, fitting->trigger_names);
}
