/* Takes the options that every command shares, loads the settings, and runs the command. */
#include "base/settings_table.h"
#include "base/suggest.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/commands.h"

#include <signal.h>
#include <stdio.h>

static const struct command *const commands[] = {
    &serve_command, &watch_command, &token_command,   &doctor_command,    &feed_command,
    &apply_command, &types_command, &helpers_command, &uninstall_command, &settings_command,
};

struct invocation {
    const char *config_path;
    bool help, version;
    int argc; /* what is left for the command, from its name on */
    char **argv;
};

static bool take_shared_options(struct invocation *invocation, char **words, struct error *err)
{
    static const char config_prefix[] = "--config=";
    for (; *words && strcmp(*words, "--") != 0; words++) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            invocation->help = true;
        else if (strcmp(*words, "--version") == 0)
            invocation->version = true;
        else if (text_starts_with(*words, config_prefix))
            invocation->config_path = *words + strlen(config_prefix);
        else if (strcmp(*words, "--config") != 0)
            invocation->argv[invocation->argc++] = *words;
        else if (words[1])
            invocation->config_path = *++words;
        else
            return error_set(err, ERR_BAD_SETTING, "write --config FILE", "--config needs a value");
    }
    while (*words)
        invocation->argv[invocation->argc++] = *words++;
    invocation->argv[invocation->argc] = NULL;
    return true;
}

static const struct command *find_command(const char *name, struct error *err)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        suggestion_offer(&nearest, commands[i]->name);
    }

    struct redacted typed = url_redact(name);
    error_fill(err, ERR_BAD_SETTING, "see rowcast --help", "there is no command %.*s",
               (int)strcspn(typed.text, "="), typed.text);
    if (nearest.best)
        (void)snprintf(err->hint, sizeof err->hint, "did you mean %s?", nearest.best);
    return NULL;
}

static void add_overview(struct buf *out)
{
    buf_add_str(out, "Rowcast: live queries and a change feed for PostgreSQL.\n\n"
                     "Usage: rowcast COMMAND [--config FILE] [OPTIONS]\n"
                     "       rowcast COMMAND --help\n"
                     "       rowcast --version\n\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buf_printf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    buf_add_str(out, "\nSettings, from the environment or the config file, with their defaults\n"
                     "(rowcast settings explains each):\n");
    for (const struct setting *setting = setting_table; setting->name; setting++)
        buf_printf(out, "  %-*s%s\n", setting->fallback ? 32 : 0, setting->name,
                   setting->fallback ? setting->fallback : "");
}

static int print_help(const struct command *command)
{
    struct buf out = {0};
    if (command)
        buf_printf(&out, "%s\n\nUsage: %s", command->summary, command->usage);
    else
        add_overview(&out);
    int status = command_print(out.data);
    buf_fini(&out);
    return status;
}

static int run(const struct command *command, const struct invocation *invocation)
{
    struct settings settings;
    struct error err;
    if (!settings_load(&settings, invocation->config_path, &err))
        return command_fail(&err);
    /* A closed socket or pipe is an error to handle, not a reason to die. */
    (void)signal(SIGPIPE, SIG_IGN);
    int status = command->run(&settings, invocation->argc, invocation->argv);
    settings_fini(&settings);
    return status;
}

int main(int argc, char **argv)
{
    struct invocation invocation = {.argv = argv};
    struct error err;
    if (argc > 0 && !take_shared_options(&invocation, argv + 1, &err))
        return command_fail(&err);
    if (invocation.version)
        return command_print("rowcast " ROWCAST_VERSION "\n");
    if (invocation.argc == 0 && invocation.help)
        return print_help(NULL);
    if (invocation.argc == 0) {
        error_fill(&err, ERR_BAD_SETTING, "see rowcast --help", "rowcast needs a command");
        return command_fail(&err);
    }
    const struct command *command = find_command(invocation.argv[0], &err);
    if (!command)
        return command_fail(&err);
    return invocation.help ? print_help(command) : run(command, &invocation);
}
