#include "cdc/provision/provision.h"

#include "base/asset.h"
#include "base/log.h"
#include "cdc/provision/installer.h"
#include "db/grants.h"
#include "db/migrate.h"

/* The longer wait is for tables that are never idle. Both stay under deadlock_timeout's default. */
enum { LOCK_TIMEOUT_MS = 50, LONG_LOCK_TIMEOUT_MS = 400, RETRIES_PER_LONG_WAIT = 10 };

static bool is_refusal(const struct error *err)
{
    return err->code == ERR_PERMISSION_DENIED ||
           strcmp(err->sqlstate, "25006") == 0; /* read-only */
}

static bool choose_mode(struct provisioner *provisioner, struct installer *installer,
                        struct error *err)
{
    const struct settings *settings = provisioner->settings;
    installer->plan.mode = CAPTURE_TRIGGER;
    if (settings->cdc != CDC_WAL || provisioner->wal_fallback.is_active)
        return true;
    if ((provisioner->wal_checked ||
         wal_support_check(installer->conn, settings, provisioner->stopping, err)) &&
        installer_run(installer, asset_text("server/cdc/sql/publication.sql"), err)) {
        provisioner->wal_checked = true;
        installer->plan.mode = CAPTURE_WAL;
        return true;
    }
    if (err->code != ERR_UNSUPPORTED && !is_refusal(err))
        return false;
    wal_fallback_begin(&provisioner->wal_fallback, err);
    return true;
}

static bool repair_all(struct provisioner *provisioner, struct installer *installer,
                       struct error *err)
{
    return installer_inspect(installer, err) &&
           installer_reserve(installer, provisioner->instance_id, err) &&
           installer_repair(installer, repair_unpublish, err) &&
           installer_repair(installer, repair_drop_triggers, err) &&
           installer_repair(installer, repair_capture, err) &&
           installer_drop_functions(installer, err) &&
           grants_mend(installer->conn, provisioner->settings, err) &&
           installer_inspect(installer, err);
}

/* Fails if nothing is captured and the login owns none of the tables. An owner polls instead. */
static bool check_can_capture(const struct installer *installer, struct error *err)
{
    VEC_EACH (covered, &installer->plan.coverage->entries)
        if (covered->cover != COVER_NONE)
            return true;
    const struct failed_repair *refusal = NULL;
    VEC_EACH (failure, &installer->failures) {
        if (!coverage_first(installer->plan.coverage, failure->relation))
            continue;
        if (failure->owned)
            return true;
        refusal = refusal ? refusal : failure;
    }
    if (refusal)
        *err = refusal->why;
    return !refusal;
}

static void report_coverage(const struct installer *installer, const struct coverage *previous)
{
    VEC_EACH (installed, &installer->inventory.relations) {
        const struct covered *covered = coverage_first(installer->plan.coverage, installed->oid);
        const struct covered *before = previous ? coverage_first(previous, installed->oid) : NULL;
        if (!covered ||
            (before && before->cover == covered->cover && before->stamp == covered->stamp))
            continue;
        if (covered->cover == COVER_TRIGGERS && installer->plan.mode == CAPTURE_WAL)
            log_info("%s cannot be published safely, so it is captured with triggers",
                     installed->sql_name);
        else if (covered->cover != COVER_NONE && before)
            log_info("capture of %s is in place again; what reads it is read afresh",
                     installed->sql_name);
        VEC_EACH (failure, &installer->failures)
            if (covered->cover == COVER_NONE && failure->relation == installed->oid)
                log_warning("cannot capture %s yet, so what reads it is polled: %s (%s)",
                            installed->sql_name, failure->why.message,
                            is_refusal(&failure->why) && *failure->why.hint
                                ? failure->why.hint
                                : "Rowcast keeps trying");
    }
}

static void report_leftover_triggers(const struct installer *installer)
{
    size_t count = 0;
    VEC_EACH (installed, &installer->inventory.relations)
        count += *installed->trigger_names &&
                 repair_plan_wanted_cover(&installer->plan, installed) != COVER_TRIGGERS;
    if (count)
        log_warning("%zu table(s) still have capture triggers from trigger mode, which slow their "
                    "writers; if no instance needs them, remove them with one start under "
                    "REALTIME_CDC=off, or with `rowcast uninstall`",
                    count);
}

static bool provision_capture(struct provisioner *provisioner, struct installer *installer,
                              const struct coverage *previous, struct error *err)
{
    if (!migrate(installer->conn, err) || !choose_mode(provisioner, installer, err) ||
        !repair_all(provisioner, installer, err) || !check_can_capture(installer, err))
        return false;
    report_coverage(installer, previous);
    if (installer->triggers_dropped)
        log_info("removed %zu capture triggers from tables that no running instance needs",
                 installer->triggers_dropped);
    if (installer->plan.mode == CAPTURE_WAL && !previous)
        report_leftover_triggers(installer);
    return true;
}

static bool has_work_left(const struct installer *installer)
{
    VEC_EACH (failure, &installer->failures)
        if (!is_refusal(&failure->why))
            return true;
    return false;
}

static bool provision_off(struct provisioner *provisioner, struct installer *installer,
                          struct error *err)
{
    installer->plan.mode = CAPTURE_API;
    if (provisioner->tidied)
        return true;
    if (!migrate(installer->conn, err) || !repair_all(provisioner, installer, err))
        return false;
    if (installer->triggers_dropped || installer->functions_dropped || !provisioner->retries)
        log_info("capture is off: removed %zu capture triggers and %zu function%s",
                 installer->triggers_dropped, installer->functions_dropped,
                 installer->functions_dropped == 1 ? "" : "s");
    if (installer->triggers_dropped)
        log_warning("any running instance that needs those triggers will install them again");
    return true;
}

static void fall_back_to_api(const struct provisioner *provisioner, struct installer *installer,
                             const struct coverage *previous, const struct error *why)
{
    enum cdc_setting wanted = provisioner->settings->cdc;
    installer->plan.mode = CAPTURE_API;
    struct error told;
    error_fill(&told, why->code, *why->hint ? why->hint : "`rowcast doctor` gives the fix", "%s",
               why->message);
    if (wanted != CDC_OFF && !(previous && previous->mode == CAPTURE_API))
        log_failure(wanted == CDC_AUTO && !previous ? LEVEL_INFO : LEVEL_WARNING,
                    "triggers cannot be installed, so capture falls back to application level",
                    &told);
}

/* In a rolling deploy the newer instances own the schema. What they change is polled here. */
static bool stand_aside(struct provisioner *provisioner, struct installer *installer,
                        const struct coverage *previous, struct error *err)
{
    if (!provisioner->outdated)
        log_failure(LEVEL_WARNING, "this instance no longer changes the database", err);
    provisioner->outdated = true;
    installer->plan.mode = previous->mode;
    return installer_inspect(installer, err);
}

static bool provision_with(struct provisioner *provisioner, struct installer *installer,
                           const struct coverage *previous, struct error *err)
{
    bool off = provisioner->settings->cdc == CDC_OFF;
    if (off ? provision_off(provisioner, installer, err)
            : provision_capture(provisioner, installer, previous, err)) {
        provisioner->unfinished = has_work_left(installer);
        provisioner->retries = provisioner->unfinished ? provisioner->retries + 1 : 0;
        provisioner->tidied |= !provisioner->unfinished;
        return true;
    }

    if (err->code == ERR_UNSUPPORTED && previous)
        return stand_aside(provisioner, installer, previous, err);
    if (!is_refusal(err))
        return false;

    fall_back_to_api(provisioner, installer, previous, err);
    provisioner->unfinished = false;
    provisioner->tidied = true;
    return true;
}

struct coverage *provision(struct provisioner *provisioner, PGconn *conn, struct catalog *catalog,
                           const struct coverage *previous, struct error *err)
{
    struct coverage *coverage = coverage_new(catalog);
    bool waits_long = (provisioner->retries + 1) % RETRIES_PER_LONG_WAIT == 0;
    struct installer installer = {
        .conn = conn,
        .plan = {.coverage = coverage,
                 .tidy = !provisioner->tidied,
                 .ends_fallback = provisioner->wal_fallback.has_been_active},
        .lock_timeout_ms = waits_long ? LONG_LOCK_TIMEOUT_MS : LOCK_TIMEOUT_MS,
    };

    if (provision_with(provisioner, &installer, previous, err)) {
        coverage_finish(coverage, installer.plan.mode);
    } else {
        coverage_unref(coverage);
        coverage = NULL;
    }
    installer_fini(&installer);
    return coverage;
}
