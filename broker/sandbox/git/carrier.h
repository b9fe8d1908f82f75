/* What the parts of carry_state share. */
#pragma once

#include "broker/sandbox/git/carry.h"

struct carrier {
    const struct mirrors *mirrors;
    struct mirror *mirror;
    enum carry_mode mode;
    struct git git; /* on the host */
    struct differences changes;
    const struct listing *target;
    struct listing base, host;
    struct listing types; /* of the objects that the changes name */
    struct listing done;  /* the changes that the host now has, by name */
    bool head_held;       /* HEAD could not follow, so its index and files must not */
    bool stuck;
};

/* Declares `change` for each change of a kind. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a name that is being declared */
#define EACH_CHANGE(change, carrier, kind)                                                         \
    for (const struct difference *change = carrier_next(carrier, NULL, kind); change;              \
         change = carrier_next(carrier, change, kind))
/* NOLINTEND(bugprone-macro-parentheses) */
const struct difference *carrier_next(const struct carrier *carrier, const struct difference *after,
                                      enum state_kind kind);

enum standing {
    STANDING_DUE,   /* the host has the value before */
    STANDING_DONE,  /* it has the value after; the change has been marked as done */
    STANDING_MOVED, /* the user has changed it too */
};

enum standing carrier_standing(struct carrier *carrier, const struct difference *change);
void carrier_done(struct carrier *carrier, const struct difference *change);
/* Whether the host has this object. `type` may be NULL for any. */
bool carrier_has_object(const struct carrier *carrier, struct reader id, const char *type);
/* Tells the user, unless the run still goes on. */
PRINTF(2, 3) void carrier_note(const struct carrier *carrier, const char *fmt, ...);
