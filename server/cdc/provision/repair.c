#include "cdc/provision/repair.h"

#include "base/hash.h"
#include "cdc/provision/triggers.h"

static struct reservation reservation_of(const struct repair_plan *plan, Oid relation)
{
    VEC_EACH (reservation, &plan->reservations)
        if (reservation->relation == relation)
            return *reservation;
    return (struct reservation){0};
}

enum cover repair_plan_wanted_cover(const struct repair_plan *plan,
                                    const struct installed *installed)
{
    const struct covered *covered = coverage_first(plan->coverage, installed->oid);
    if (!covered || plan->mode == CAPTURE_API)
        return COVER_NONE;
    if (covered->relation->kind != TABLE_PLAIN && covered->relation->kind != TABLE_PARTITIONED)
        return COVER_NONE;
    return plan->mode == CAPTURE_WAL && installed->publishable ? COVER_WAL : COVER_TRIGGERS;
}

bool repair_plan_lists(const struct repair_plan *plan, Oid relation)
{
    for (struct covered *covered = coverage_first(plan->coverage, relation); covered;
         covered = coverage_next(plan->coverage, covered))
        if (covered->table->listed && covered->keyed)
            return true;
    return false;
}

static void init_triggers(struct trigger_set *set, const struct repair_plan *plan,
                          const struct installed *installed, bool listed)
{
    const struct covered *covered = coverage_first(plan->coverage, installed->oid);
    trigger_set_init(set, covered->relation, installed, listed);
}

static bool has_triggers(const struct repair_plan *plan, const struct installed *installed,
                         bool listed)
{
    struct trigger_set set;
    init_triggers(&set, plan, installed, listed);
    bool has = trigger_set_is_installed(&set, installed);
    trigger_set_fini(&set);
    return has;
}

/* Triggers that another instance chose will do, whichever way their keys travel. */
static enum cover current_cover(const struct repair_plan *plan, const struct installed *installed)
{
    enum cover wanted = repair_plan_wanted_cover(plan, installed);
    if (wanted == COVER_NONE || (wanted == COVER_WAL && *installed->publication_stamp))
        return wanted;
    return has_triggers(plan, installed, true) || has_triggers(plan, installed, false)
               ? COVER_TRIGGERS
               : COVER_NONE;
}

void repair_plan_assess(const struct repair_plan *plan, const struct installed *installed)
{
    enum cover cover = current_cover(plan, installed);
    for (struct covered *covered = coverage_first(plan->coverage, installed->oid); covered;
         covered = coverage_next(plan->coverage, covered)) {
        covered->cover = cover;
        if (cover == COVER_NONE)
            continue;
        covered->stamp =
            hash_str(cover == COVER_WAL ? installed->publication_stamp : installed->trigger_stamp);
        for (size_t i = 0; i < covered->table->key.count; i++) {
            const char *name = covered->table->key.items[i]->name;
            covered->stamp = hash_more(covered->stamp, name, strlen(name));
        }
    }
}

void repair_unpublish(struct buf *sql, struct repair_plan *plan, const struct installed *installed)
{
    bool needed = repair_plan_wanted_cover(plan, installed) == COVER_WAL ||
                  reservation_of(plan, installed->oid).published;
    if (installed->published && (!installed->publishable || (plan->tidy && !needed)))
        buf_printf(sql, "ALTER PUBLICATION rowcast_live DROP TABLE ONLY %s;\n",
                   installed->sql_name);
}

static void install_triggers(struct buf *sql, struct repair_plan *plan,
                             const struct installed *installed)
{
    /* Keys are taken off the channel only at start, so two instances cannot take turns at it. */
    bool listed = repair_plan_lists(plan, installed->oid) ||
                  reservation_of(plan, installed->oid).listed ||
                  (!plan->tidy && has_triggers(plan, installed, true));

    struct trigger_set set;
    init_triggers(&set, plan, installed, listed);
    if (!trigger_set_is_installed(&set, installed)) {
        /* Replacing a sound function would invalidate the other tables that use it. */
        struct buf word = {0};
        buf_printf(&word, " %s", set.function.data);
        if (!strstr(buf_str(&plan->functions), word.data)) {
            trigger_set_add_function_sql(sql, &set);
            buf_add_str(&plan->functions, word.data);
        }
        buf_fini(&word);
        trigger_set_add_install_sql(sql, &set, installed->trigger_names);
    }
    trigger_set_fini(&set);
}

void repair_capture(struct buf *sql, struct repair_plan *plan, const struct installed *installed)
{
    enum cover wanted = repair_plan_wanted_cover(plan, installed);
    if (wanted == COVER_TRIGGERS)
        install_triggers(sql, plan, installed);
    /*
     * Without the lock, a transaction that is writing meanwhile would go unreported, and in
     * releases from before 2025 could keep later ones unreported too.
     */
    if (wanted == COVER_WAL && !installed->published)
        buf_printf(sql,
                   "LOCK %s IN SHARE ROW EXCLUSIVE MODE;\n"
                   "ALTER PUBLICATION rowcast_live ADD TABLE ONLY %s;\n",
                   installed->sql_name, installed->sql_name);
}

static bool triggers_are_needless(const struct repair_plan *plan, const struct installed *installed)
{
    if (plan->mode == CAPTURE_API)
        return plan->tidy;
    if (reservation_of(plan, installed->oid).triggered)
        return false;
    if (plan->mode == CAPTURE_WAL)
        return plan->ends_fallback && current_cover(plan, installed) == COVER_WAL;
    return plan->tidy && repair_plan_wanted_cover(plan, installed) == COVER_NONE;
}

void repair_drop_triggers(struct buf *sql, struct repair_plan *plan,
                          const struct installed *installed)
{
    if (triggers_are_needless(plan, installed))
        plan->triggers_dropped =
            triggers_add_drop_sql(sql, installed->sql_name, installed->trigger_names);
}
