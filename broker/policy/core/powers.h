/* What the credential of a secret can do by itself. Each kind states this in its provider's row,
 * and the policy knows no more of a kind. Zeroed, it is trusted with nothing. */
#pragma once

#include <stdbool.h>

struct powers {
    bool minted;     /* it is not the master secret, so it may be handed out */
    bool signs_aws;  /* it is for s3 and aws rules, and its policy holds them */
    bool holds_s3;   /* it is narrowed to the buckets and prefixes of s3 rules */
    bool holds_repo; /* it is narrowed to the repositories of the rules */
    bool ends;       /* it can be made to stop working when its lease ends */
};
