/* The commands. main.c has loaded the settings and dealt with --config and --help. */
#pragma once

#include "base/settings.h"

enum { EXIT_USAGE = 2 };

struct command {
    const char *name;
    const char *summary; /* one line */
    const char *usage;   /* the synopsis and the options */
    /* `argv[0]` is the command's name. Returns the exit status. */
    int (*run)(const struct settings *settings, int argc, char **argv);
};

extern const struct command serve_command, watch_command, token_command, doctor_command,
    feed_command, apply_command, uninstall_command;

/* Reports `err` and returns its exit status: EXIT_USAGE for ERR_BAD_SETTING, else EXIT_FAILURE. */
int command_fail(const struct error *err);
