/* The definition of every setting, for the code that loads and describes them. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

enum setting_kind {
    SETTING_TEXT,
    SETTING_SECRET,
    SETTING_PASSWORD, /* a secret that another system has chosen, so of any length */
    SETTING_DATABASE_URL,
    SETTING_ADDRESS,
    SETTING_CHOICE,
    SETTING_LIST,
    SETTING_CLAIM_PATH,
    SETTING_TABLES,
    SETTING_COUNT,
    SETTING_BYTES,
    SETTING_DURATION,
};

struct setting {
    const char *name;
    enum setting_kind kind;
    size_t offset; /* in struct settings */
    const char *help;
    const char *fallback; /* the default, as a user would write it */
    const char *example;  /* for a setting with no default */
    const char *off_word; /* a value that leaves it unset */
    const char *section;  /* the heading that starts here */
    /* A choice's values in the order of its enum, or what may follow a table's "=". */
    const char *const *choices;
    long least; /* of a number; 0 stands for 1 */
    /* Unless 0, the default is at most the memory that the process may use, divided by this. */
    long memory_divisor;
};

/* Ended by an entry whose name is NULL. */
extern const struct setting setting_table[];

/* Whether NAME_FILE may name a file that holds the value. Errors never quote such a value. */
bool setting_is_secret(const struct setting *setting);

/* Stores `text`, which must live as long as `settings`. `source` names it in errors. */
MUST_CHECK bool setting_parse(const struct setting *setting, struct settings *settings,
                              const char *text, const char *source, struct error *err);

/* What the config file says. The names are the table's, or those with _FILE. */
struct config_entry {
    struct config_entry *next;
    const char *name, *value;
    const char *unset_variable; /* one that the value needs and the environment lacks, or NULL */
    int line;
};

/* `names` lists what the file may set. */
MUST_CHECK bool config_read(struct config_entry **entries, struct arena *arena, const char *path,
                            const struct text_list *names, struct error *err);
