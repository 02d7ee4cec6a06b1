/* rowcast apply: reads its options, then has feed/apply/ replay or revert a feed's events. */
#include "feed/apply/apply.h"
#include "base/database_url.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static const char see_help[] = "see rowcast apply --help";

struct arguments {
    struct arena *arena;
    const char *url;
    const char *path;
    bool revert;
    struct revert_range range;
};

static bool take_option(int option, struct arguments *arguments, struct error *err)
{
    switch (option) {
    case 't':
        arguments->url = command_take_url(arguments->arena);
        return true;
    case 'r':
        return arguments->revert = true;
    case 'x':
        arguments->range.transaction_id = optarg;
        return (*optarg && !optarg[text_count_digits(optarg)]) ||
               error_set(err, ERR_BAD_SETTING, see_help, "--transaction takes an event's txId");
    case 'a':
        return position_parse_option(&arguments->range.after, optarg, "--after", err);
    case 'u':
        return position_parse_option(&arguments->range.through, optarg, "--through", err);
    default:
        return false;
    }
}

static bool parse(int argc, char **argv, struct arguments *arguments, struct error *err)
{
    static const struct option options[] = {
        {"to", required_argument, NULL, 't'},          {"revert", no_argument, NULL, 'r'},
        {"transaction", required_argument, NULL, 'x'}, {"after", required_argument, NULL, 'a'},
        {"through", required_argument, NULL, 'u'},     {0},
    };
    for (int option; (option = command_next_option(argc, argv, options, err)) != OPTIONS_END;)
        if (!take_option(option, arguments, err))
            return false;

    if (!command_check_operands(argc, argv, 0, 1, "one FILE", err))
        return false;
    arguments->path = argv[optind] && strcmp(argv[optind], "-") != 0 ? argv[optind] : NULL;

    const struct revert_range *range = &arguments->range;
    if (!arguments->revert &&
        (range->transaction_id || range->after.source || range->through.source))
        return error_set(err, ERR_BAD_SETTING, see_help,
                         "--transaction, --after and --through go with --revert");
    return (arguments->url && *arguments->url) ||
           error_set(err, ERR_BAD_SETTING, see_help, "apply needs --to URL");
}

static int apply(const struct settings *settings, struct arena *arena, int argc, char **argv)
{
    struct arguments arguments = {.arena = arena};
    struct error err;
    if (!parse(argc, argv, &arguments, &err))
        return command_fail(&err);
    int input = arguments.path ? open(arguments.path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    if (input < 0) {
        error_fill(&err, ERR_FAILED, NULL, "cannot open %s: %s",
                   arguments.path ? url_redact(arguments.path).text : "standard input",
                   strerror(errno));
        return command_fail(&err);
    }

    const char *url = database_url_normalise(arena, arguments.url, "--to", &err);
    bool ok = url && (arguments.revert ? apply_revert(url, settings, input, &arguments.range, &err)
                                       : apply_replay(url, settings, input, &err));
    close(input);
    return ok ? EXIT_SUCCESS : command_fail(&err);
}

static int run(const struct settings *settings, int argc, char **argv)
{
    struct arena arena = {0};
    int status = apply(settings, &arena, argc, argv);
    arena_fini(&arena);
    return status;
}

const struct command apply_command = {
    .name = "apply",
    .summary = "Replay a feed's events into another database, or undo them",
    .usage =
        "rowcast apply --to URL [FILE]\n"
        "       rowcast apply --to URL --revert [RANGE] [FILE]\n\n"
        "Reads standard input without a FILE. Events that the target has had are passed over.\n\n"
        "  --to URL            The target, which has the tables. Not a transaction pooler.\n"
        "  --revert            Undo the changes, newest first: all of them or none.\n"
        "  --transaction TXID  Only this transaction.\n"
        "  --after POSITION    Only the transactions that end after POSITION.\n"
        "  --through POSITION  Only those up to the one that holds POSITION.\n",
    .run = run,
};
