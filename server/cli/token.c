/* rowcast token: signs a token that a server with the same settings accepts. */
#include "api/auth/jwt.h"
#include "base/json_writer.h"
#include "cli/commands.h"

#include <time.h>

struct request {
    const char *subject, *role;
    const char *extra; /* a JSON object */
    long lifetime_ms;
};

static bool read_options(struct request *request, int argc, char **argv, struct error *err)
{
    static const struct option options[] = {
        {"sub", required_argument, NULL, 's'},
        {"role", required_argument, NULL, 'r'},
        {"claims", required_argument, NULL, 'c'},
        {"expires-in", required_argument, NULL, 'e'},
        {0},
    };
    const char *lifetime = "1h";
    for (int option; (option = command_next_option(argc, argv, options, err)) != OPTIONS_END;) {
        if (option == OPTION_BAD)
            return false;
        *(option == 's'   ? &request->subject
          : option == 'r' ? &request->role
          : option == 'c' ? &request->extra
                          : &lifetime) = optarg;
    }
    return command_check_operands(argc, argv, 0, 0, NULL, err) &&
           duration_parse(&request->lifetime_ms, lifetime, "--expires-in", err);
}

static void add_text_claim(struct buf *claims, const json_t *extra, const char *name,
                           const char *text)
{
    if (text && !json_object_get(extra, name))
        json_put_text(claims, name, text);
}

static void add_time_claim(struct buf *claims, const json_t *extra, const char *name, long seconds)
{
    if (!json_object_get(extra, name))
        json_put_int(claims, name, seconds);
}

/* Writes the path's step number `step`, with the role inside whatever the later steps open. */
static void add_role(struct buf *claims, const struct claim_path *path, size_t step,
                     const char *role)
{
    const char *name = path->steps[step].name;
    for (size_t i = 0; i < path->steps[step].index; i++)
        json_put_raw(claims, NULL, NULL);

    if (step + 1 == path->count) {
        json_put_text(claims, name, role);
    } else if (path->steps[step + 1].name) {
        json_begin_object(claims, name);
        add_role(claims, path, step + 1, role);
        json_end_object(claims);
    } else {
        json_begin_array(claims, name);
        add_role(claims, path, step + 1, role);
        json_end_array(claims);
    }
}

static const char *first_of(const struct text_list *list)
{
    return list->count ? list->items[0] : NULL;
}

/* The text of --claims is copied, not re-encoded, so that its numbers keep every digit. */
static void write_claims(struct buf *claims, const struct settings *settings,
                         const struct request *request, const json_t *extra)
{
    json_begin_object(claims, NULL);
    add_text_claim(claims, extra, "sub", request->subject);
    const struct claim_path *path = &settings->role_claim;
    if (!claim_path_find(path, extra) && !json_object_get(extra, path->steps[0].name))
        add_role(claims, path, 0, request->role);
    add_text_claim(claims, extra, "aud", first_of(&settings->jwt_audiences));
    add_text_claim(claims, extra, "iss", first_of(&settings->jwt_issuers));

    long now = time(NULL);
    add_time_claim(claims, extra, "iat", now);
    add_time_claim(claims, extra, "exp", now + (request->lifetime_ms + 999) / 1000);

    /* The members of --claims come last, and its closing brace ends the object. */
    if (json_object_size(extra))
        json_put_name(claims, NULL);
    buf_add_str(claims, strchr(request->extra, '{') + 1);
}

static bool sign(struct buf *token, const struct settings *settings, struct request *request,
                 struct error *err)
{
    json_t *extra = jwt_parse_claims(request->extra, strlen(request->extra));
    if (!extra)
        return error_set(err, ERR_BAD_SETTING, "write it like --claims '{\"org\":7}'",
                         "--claims is not a JSON object with distinct names");
    if (!request->role)
        request->role = settings->default_role ? settings->default_role : settings->roles.items[0];

    struct buf claims = {0};
    write_claims(&claims, settings, request, extra);
    jwt_sign(token, claims.data, settings->jwt_secret);
    buf_fini(&claims);
    json_decref(extra);
    return true;
}

static void warn_if_refused(const char *token, const struct settings *settings)
{
    struct jwt_claims claims;
    struct error err;
    if (jwt_check(token, settings, NULL, (double)time(NULL), &claims, &err) == JWT_VALID)
        buf_fini(&claims.text);
    else
        log_failure(LEVEL_WARNING, "a server with these settings refuses this token", &err);
}

static int run(const struct settings *settings, int argc, char **argv)
{
    struct request request = {.extra = "{}"};
    struct buf token = {0};
    struct error err;
    if (!read_options(&request, argc, argv, &err))
        return command_fail(&err);
    if (!settings->jwt_secret) {
        error_fill(&err, ERR_BAD_SETTING, "set it to the server's secret",
                   "token needs ROWCAST_JWT_SECRET");
        return command_fail(&err);
    }

    if (!sign(&token, settings, &request, &err))
        return command_fail(&err);
    warn_if_refused(token.data, settings);

    buf_add_char(&token, '\n');
    int status = command_print(token.data);
    buf_fini(&token);
    return status;
}

const struct command token_command = {
    .name = "token",
    .summary = "Sign a development JWT with ROWCAST_JWT_SECRET",
    .usage =
        "rowcast token [--sub ID] [--role ROLE] [--claims JSON] [--expires-in TIME]\n"
        "\n"
        "  --sub ID           The user, as rowcast.uid() and auth.uid() give it\n"
        "  --role ROLE        The database role (default: the default role, or else the first)\n"
        "  --claims JSON      More claims, such as '{\"org\":7}'; they win over the rest\n"
        "  --expires-in TIME  How long it lasts, such as 90s or 7d (default: 1h)\n",
    .run = run,
};
