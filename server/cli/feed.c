/* rowcast feed: reads its options, then runs, lists or drops a consumer. feed/ does the work. */
#include "feed/feed.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/feed/monitor.h"
#include "feed/registry.h"
#include "feed/sink/sink.h"

#include <unistd.h>

enum { LONGEST_NAME_BYTES = 63, STOP_PATIENCE_S = 5 };

enum action { RUN, LIST, DROP };

struct arguments {
    enum action action;
    struct feed_request request;
    const char *admin_listen;
    struct arena arena;
};

/* A signal handler can reach nothing else. */
static volatile sig_atomic_t stopping;

/*
 * Ending at any moment loses nothing, so a reader or database that stalls need not be waited for.
 */
static void on_signal(int number)
{
    if (stopping || number == SIGALRM)
        _exit(EXIT_SUCCESS);
    stopping = true;
    alarm(STOP_PATIENCE_S);
}

static void stop_on_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGALRM, &action, NULL);
}

static bool take_tables(struct table_patterns *patterns, struct arena *arena, const char *flag,
                        struct error *err)
{
    if (patterns->count)
        return error_set(err, ERR_BAD_SETTING, "separate tables with commas", "%s is given twice",
                         flag);
    if (!table_patterns_parse(patterns, arena, optarg, flag, err))
        return false;
    for (size_t i = 0; i < patterns->count; i++)
        if (patterns->items[i].option)
            return error_set(err, ERR_BAD_SETTING, "modes go in ROWCAST_JOURNAL",
                             "%s takes only names", flag);
    return true;
}

static bool take_skipped_row(struct text_list *rows, struct error *err)
{
    rows->items[rows->count++] = optarg;
    return (strspn(optarg, "0123456789abcdef") == ROW_ID_DIGITS && !optarg[ROW_ID_DIGITS]) ||
           error_set(err, ERR_BAD_SETTING, "copy it from the message with which the feed stopped",
                     "--skip-row takes a row's id of %d hexadecimal digits", ROW_ID_DIGITS);
}

static bool take_option(int option, struct arguments *arguments, struct error *err)
{
    struct feed_request *request = &arguments->request;
    struct arena *arena = &arguments->arena;
    switch (option) {
    case 't':
        return take_tables(&request->tables, arena, "--tables", err);
    case 's':
        return take_tables(&request->snapshot_again, arena, "--snapshot", err);
    case 'f':
        return position_parse_option(&request->from, optarg, "--from", err);
    case 'o':
        request->out_path = strcmp(optarg, "-") == 0 ? NULL : optarg;
        return true;
    case 'T':
        request->to_url = command_take_url(arena);
        return true;
    case 'r':
        return take_skipped_row(&request->skipped_rows, err);
    case 'a':
        arguments->admin_listen = optarg;
        return address_parse(&(struct address){0}, optarg) ||
               error_set(err, ERR_BAD_SETTING, "write it as 127.0.0.1:4002",
                         "--admin-listen takes HOST:PORT");
    case '1':
        return request->once = true;
    case 'n':
        return request->no_snapshot = true;
    case 'g':
        return request->skip_gap = true;
    case 'p':
        return request->skip_partition_drops = true;
    case 'l':
    case 'd':
        arguments->action = option == 'l' ? LIST : DROP;
        return true;
    default:
        return false;
    }
}

static bool check_name(const char *name, struct error *err)
{
    size_t len = strlen(name);
    bool plain = len > 0 && len <= LONGEST_NAME_BYTES && utf8_is_valid(name, len);
    for (; *name; name++)
        plain = plain && (unsigned char)*name >= ' ';
    return plain || error_set(err, ERR_BAD_SETTING, "use a short word, such as search",
                              "a feed's name is 1 to %d bytes of text", LONGEST_NAME_BYTES);
}

static bool parse(int argc, char **argv, struct arguments *arguments, struct error *err)
{
    static const struct option options[] = {
        {"tables", required_argument, NULL, 't'},
        {"out", required_argument, NULL, 'o'},
        {"to", required_argument, NULL, 'T'},
        {"once", no_argument, NULL, '1'},
        {"no-snapshot", no_argument, NULL, 'n'},
        {"from", required_argument, NULL, 'f'},
        {"snapshot", required_argument, NULL, 's'},
        {"skip-gap", no_argument, NULL, 'g'},
        {"list", no_argument, NULL, 'l'},
        {"drop", no_argument, NULL, 'd'},
        {"skip-partition-drops", no_argument, NULL, 'p'},
        {"skip-row", required_argument, NULL, 'r'},
        {"admin-listen", required_argument, NULL, 'a'},
        {0},
    };
    struct feed_request *request = &arguments->request;
    request->skipped_rows.items = ARENA_NEW(&arguments->arena, const char *, (size_t)argc);
    for (int option; (option = command_next_option(argc, argv, options, err)) != OPTIONS_END;)
        if (!take_option(option, arguments, err))
            return false;

    int names = arguments->action != LIST;
    if (!command_check_operands(argc, argv, names, names, "one NAME", err))
        return false;
    request->name = argv[optind];
    if (arguments->action == RUN && !request->tables.count)
        return error_set(err, ERR_BAD_SETTING, "see rowcast feed --help", "feed needs --tables");
    if (request->to_url && request->out_path)
        return error_set(err, ERR_BAD_SETTING, "give each destination a feed of its own",
                         "--to and --out cannot be combined");
    if (request->out_path && strstr(request->out_path, "://"))
        return error_set(err, ERR_BAD_SETTING, "for a URL, use --to", "--out takes a file");
    return arguments->action == LIST || check_name(request->name, err);
}

static int fail(struct error *err)
{
    if (err->code == ERR_PERMISSION_DENIED && !*err->hint)
        error_fill(err, err->code,
                   "run the feed as the tables' owner; for a journal feed, the owner can instead "
                   "run what `rowcast doctor --sql` prints",
                   "%s", err->message);
    return command_fail(err);
}

static int list(const struct settings *settings)
{
    struct buf table = {0};
    struct error err;
    int status = registry_list(settings, &table, &err) ? command_print(table.data) : fail(&err);
    buf_fini(&table);
    return status;
}

static int act(const struct settings *settings, const struct arguments *arguments)
{
    const struct feed_request *request = &arguments->request;
    struct error err;
    if (arguments->action == LIST)
        return list(settings);
    if (arguments->action == DROP)
        return registry_drop(settings, request->name, &err) ? EXIT_SUCCESS : fail(&err);

    stop_on_signals();
    bool ok = arguments->admin_listen
                  ? monitor_run_feed(settings, arguments->admin_listen, request, &err)
                  : feed_run(settings, *request, &(struct feed_status){0}, &err);
    return ok ? EXIT_SUCCESS : fail(&err);
}

static int run(const struct settings *settings, int argc, char **argv)
{
    struct arguments arguments = {.request.stopping = &stopping};
    struct error err;
    bool usable =
        parse(argc, argv, &arguments, &err) && settings_require(settings, "DATABASE_URL", &err);
    int status = usable ? act(settings, &arguments) : command_fail(&err);
    arena_fini(&arguments.arena);
    return status;
}

const struct command feed_command = {
    .name = "feed",
    .summary = "Deliver every change to some tables, in order",
    .usage = "rowcast feed NAME --tables LIST [OPTIONS]\n"
             "       rowcast feed NAME --drop\n"
             "       rowcast feed --list\n\n"
             "A new NAME starts with a snapshot, and reads the WAL if REALTIME_CDC=wal, else the\n"
             "journal. A known NAME goes on from where it was. Events are JSON Lines, on\n"
             "standard output unless --out or --to is given.\n\n"
             "  --tables LIST    Such as orders,app.items or public.*\n"
             "  --out FILE       Append to FILE, which holds each event exactly once.\n"
             "  --to URL         Send to https://HOST/PATH, kafka://BROKERS/PREFIX,\n"
             "                   nats://HOST:PORT/PREFIX or postgres://HOST/DATABASE.\n"
             "  --once           Exit on catching up.\n"
             "  --no-snapshot    Give new tables no snapshot.\n"
             "  --from POSITION  Start after the event at POSITION.\n"
             "  --snapshot LIST  Take the snapshot of these tables again.\n"
             "  --skip-gap       Go on although some changes to a table were not captured.\n"
             "  --skip-partition-drops\n"
             "                   Go on whenever a partition is dropped, detached or truncated.\n"
             "  --skip-row ID    Leave out a snapshot's row that the destination refuses.\n"
             "  --admin-listen HOST:PORT\n"
             "                   Serve /metrics, /healthz and /readyz there.\n"
             "  --list           Show the consumers, their lag and what is kept for them.\n"
             "  --drop           Remove the consumer, and its slot.\n",
    .run = run,
};
