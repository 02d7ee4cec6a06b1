/*
 * Every advisory lock that Rowcast takes. SQL files name them as @LOCK_…@, which cmake/embed.cmake
 * fills in from here. docs/security.md lists the numbers, so they never change.
 */
#pragma once

/* Whole keys. The first number spells "rowc". */
#define LOCK_SCHEMA "1919907683, 1"        /* changing any of Rowcast's objects */
#define LOCK_NOTIFYING "1919907683, 2"     /* tried by writers, to tell whether they contend */
#define LOCK_PRUNING "1919907683, 3"       /* the side table */
#define LOCK_LISTENING "1919907683, 4"     /* shared by the instances that triggers announce to */
#define LOCK_MESSAGES "1919907683, 5"      /* deleting old messages to rooms */
#define LOCK_JOURNAL_TRIM "1919907683, 10" /* the journal's retention */

/* First numbers, of which the second names the holder. */
#define LOCK_INSTANCES "1919907684"
#define LOCK_CONSUMERS "1919907685"
#define LOCK_APPLIERS "1919907686"
