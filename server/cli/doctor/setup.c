/* Findings about the settings and the database server. */
#include "api/auth/auth.h"
#include "base/asset.h"
#include "cdc/probe.h"
#include "cli/doctor/doctor.h"

void examine_sign_in(struct doctor *doctor)
{
    const struct settings *settings = doctor->settings;
    struct auth_grant grant;
    struct error err;
    /* The keys are loaded before the token is looked at, so only this refusal shows them sound. */
    bool granted = auth_check_blocking(settings, "", &grant, &err);
    if (granted)
        identity_unref(grant.identity);
    if (!granted && err.code != ERR_INVALID_TOKEN && err.code != ERR_UNAUTHENTICATED)
        report_error(doctor, VERDICT_PROBLEM, "token", &err);
    else if (settings->jwt_secret || settings->jwks.count)
        report(doctor, VERDICT_OK, "token", NULL, "tokens are checked against %s",
               !settings->jwks.count  ? "the secret"
               : settings->jwt_secret ? "the secret and the key set"
                                      : "the key set");

    if ((settings->jwt_secret || settings->jwks.count) && !settings->default_role)
        report(doctor, VERDICT_NOTE, "token", NULL,
               "there is no default role, so a token with no role in `%s` counts as no token",
               settings->role_claim.text);
    if (settings->anon_role)
        report(doctor, VERDICT_NOTE, "token", NULL, "clients without a token get role %s",
               settings->anon_role);
}

void examine_database(struct doctor *doctor)
{
    const struct settings *settings = doctor->settings;
    const char *params[] = {arena_printf(&doctor->arena, "%d", PQbackendPID(doctor->conn)),
                            arena_printf(&doctor->arena, "%ld", settings->pool_size)};
    report_rows(doctor, asset_text("server/cli/doctor/database.sql"), COUNT_OF(params), params);
    report_rows(doctor, asset_text("server/cli/doctor/slots.sql"), 1,
                (const char *[]){settings->cdc == CDC_WAL ? "t" : "f"});

    struct error err;
    if (probe_listen(settings, doctor->conn, &err))
        report(doctor, VERDICT_OK, "notify", NULL, "LISTEN hears other connections");
    else
        report_error(doctor, VERDICT_PROBLEM, "notify", &err);
}
