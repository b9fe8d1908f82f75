/* What the keeper has said about how to read this task's requests. */
#pragma once

#include "base/base.h"

/* Each field but the first may be NULL. */
struct origin_route {
    const char *origin;  /* a pattern */
    const char *rule;    /* the type of a rule for that origin */
    const char *header;  /* in which the origin's clients send their credential */
    const char *path;    /* of a graphql rule */
    const char *service; /* of an aws rule */
    const char *bucket;  /* of an s3 rule */
    bool bucket_in_host; /* the origin is BUCKET.host */
};

/* The routes that matched an origin. They stay as they are when the keeper sends new ones. */
struct route_set {
    ARRAY(struct origin_route) list;
    struct route_table *table; /* owns their strings */
};

void routes_clear(void);
/* Copies the route. */
void routes_add(const struct origin_route *route);
struct route_set routes_for(const char *origin);
void route_set_drop(struct route_set *set);
