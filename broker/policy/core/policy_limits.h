/* The limits of templates and actions, and the classes of characters that their readers share. */
#pragma once

enum {
    RULES_MAX = 256,        /* in `allow`, and in `deny` */
    PARAMS_MAX = 32,        /* in a template */
    LIST_MAX = 256,         /* entries of any other list in a template */
    PARAM_VALUE_MAX = 512,  /* bytes */
    PATTERN_MAX = 1024,     /* bytes of a field, with its parameters replaced */
    DESCRIPTION_MAX = 1024, /* bytes */
    MINT_DEPTH_MAX = 8,
    ACTION_TEXT_MAX = 32 << 10, /* bytes of any text of an action */
    PUSH_OPTIONS_MAX = 64,
    PUSH_OPTIONS_SIZE_MAX = 8 << 10, /* bytes of them all */
    PARTS_MAX = 20000,               /* in one action, unless its type allows more */
};

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
