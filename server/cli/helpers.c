/* rowcast helpers: prints rowcast.uid() and rowcast.jwt() for a migration file. */
#include "base/asset.h"
#include "cli/commands.h"

static int run(const struct settings *settings, int argc, char **argv)
{
    (void)settings;
    static const struct option options[] = {{"channels", no_argument, NULL, 'c'}, {0}};
    struct error err;
    const char *script = "server/cli/helpers.sql";
    for (int option; (option = command_next_option(argc, argv, options, &err)) != OPTIONS_END;) {
        if (option == OPTION_BAD)
            return command_fail(&err);
        script = "server/channels/store/schema.sql";
    }
    if (!command_check_operands(argc, argv, 0, 0, NULL, &err))
        return command_fail(&err);

    return command_print(asset_text(script));
}

const struct command helpers_command = {
    .name = "helpers",
    .summary = "Print the SQL that creates rowcast.uid() and rowcast.jwt()",
    .usage = "rowcast helpers [--channels]\n"
             "\n"
             "Put it in a migration before the first that uses them, so that the migrations also\n"
             "run in a database that Rowcast has never served. It is safe to run again.\n"
             "\n"
             "  --channels  Print schema realtime instead, for policies on realtime.messages\n",
    .run = run,
};
