/* rowcast helpers: prints rowcast.uid() and rowcast.jwt() for a migration file. */
#include "base/asset.h"
#include "cli/commands.h"

static int run(const struct settings *settings, int argc, char **argv)
{
    (void)settings;
    static const struct option options[] = {{0}};
    struct error err;
    if (command_next_option(argc, argv, options, &err) == OPTION_BAD ||
        !command_check_operands(argc, argv, 0, 0, NULL, &err))
        return command_fail(&err);

    return command_print(asset_text("server/cli/helpers.sql"));
}

const struct command helpers_command = {
    .name = "helpers",
    .summary = "Print the SQL that creates rowcast.uid() and rowcast.jwt()",
    .usage = "rowcast helpers\n"
             "\n"
             "Put it in a migration before the first that uses them, so that the migrations also\n"
             "run in a database that Rowcast has never served. It is safe to run again.\n",
    .run = run,
};
