#include "broker/providers/aws_policy.h"

#include "base/clock.h"
#include "base/url.h"
#include "broker/policy/core/pattern.h"
#include "broker/providers/narrowing.h"
#include "broker/upstream/sigv4.h"

enum {
    AWS_POLICY_MAX = 2048, /* STS's own limit */
    ACTIONS_PER_OP_MAX = 6,
};

/* The gateway's s3_operation.c lists the requests that each operation stands for. */
static const struct {
    const char *op, *actions[ACTIONS_PER_OP_MAX];
} object_actions[] = {
    {"read",
     {"s3:GetObject", "s3:GetObjectVersion", "s3:GetObjectTagging", "s3:GetObjectVersionTagging",
      "s3:GetObjectAttributes", "s3:GetObjectVersionAttributes"}},
    {"write", {"s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"}},
    {"delete", {"s3:DeleteObject"}},
};

/* Their replies hold a new credential, which chit can neither mask nor end. */
static const char *const revealing_actions[] = {
    "codeartifact:GetAuthorizationToken",
    "codepipeline:GetJobDetails",
    "codepipeline:GetThirdPartyJobDetails",
    "codepipeline:PollForJobs",
    "cognito-identity:GetCredentialsForIdentity",
    "cognito-identity:GetOpenIdTokenForDeveloperIdentity",
    "connect:GetFederationToken",
    "datazone:GetConnection",
    "datazone:GetEnvironmentCredentials",
    "deadline:AssumeFleetRoleForRead",
    "deadline:AssumeFleetRoleForWorker",
    "deadline:AssumeQueueRoleForRead",
    "deadline:AssumeQueueRoleForUser",
    "deadline:AssumeQueueRoleForWorker",
    "ec2:CreateKeyPair",
    "ecr-public:GetAuthorizationToken",
    "ecr:GetAuthorizationToken",
    "eks-auth:AssumeRoleForPodIdentity",
    "finspace-api:GetProgrammaticAccessCredentials",
    "gamelift:CreateBuild",
    "gamelift:GetComputeAccess",
    "gamelift:GetInstanceAccess",
    "gamelift:RequestUploadCredentials",
    "iam:CreateAccessKey",
    "iam:CreateLoginProfile",
    "iam:CreateServiceSpecificCredential",
    "iam:ResetServiceSpecificCredential",
    "iam:UpdateLoginProfile",
    "iot:CreateKeysAndCertificate",
    "lakeformation:GetDataAccess",
    "lightsail:CreateBucketAccessKey",
    "lightsail:GetInstanceAccessDetails",
    "redshift-serverless:GetCredentials",
    "redshift:GetClusterCredentials",
    "redshift:GetClusterCredentialsWithIAM",
    "s3:GetDataAccess",
    "s3express:CreateSession",
    "secretsmanager:BatchGetSecretValue",
    "secretsmanager:GetSecretValue",
    "ssm:GetAccessToken",
    "sts:AssumeRole",
    "sts:AssumeRoleWithSAML",
    "sts:AssumeRoleWithWebIdentity",
    "sts:AssumeRoot",
    "sts:GetDelegatedAccessToken",
    "sts:GetFederationToken",
    "sts:GetServiceBearerToken",
    "sts:GetSessionToken",
    "sts:GetWebIdentityToken",
};

static bool rule_covers(const json_t *rule, const char *action)
{
    return patterns_match(json_object_get(rule, "actions"), action, MATCH_FLAT | MATCH_ANY_CASE);
}

static bool denies_everywhere(const json_t *bound, const char *action)
{
    JSON_EACH (index, rule, json_object_get(bound, "deny"))
        if (rule_covers(rule, action) && json_has_string(json_object_get(rule, "resources"), "*"))
            return true;
    return false;
}

static bool check_reveals(const json_t *bound, const json_t *rule, struct err *err)
{
    for (size_t i = 0; i < COUNT(revealing_actions); i++) {
        const char *action = revealing_actions[i];
        if (!rule_covers(rule, action) || json_has_string(mint_value(bound, "reveals"), action) ||
            denies_everywhere(bound, action))
            continue;
        err_set(err, ERR_MALFORMED, "",
                "it covers %s, which gives the agent a credential that chit can neither mask "
                "nor end",
                action);
        return err_hint(err,
                        "name the other actions singly, deny this one on the resource \"*\", or "
                        "accept it with \"mint\": {\"reveals\": [\"%s\"]}",
                        action);
    }
    return true;
}

static bool check_rules(const json_t *bound, const char *list, struct err *err)
{
    JSON_EACH (index, rule, json_object_get(bound, list)) {
        if (!json_object_get(rule, "s3") && !json_object_get(rule, "aws"))
            return err_set(err, ERR_UNSUPPORTED, "use s3 and aws rules with an aws secret",
                           "%s[%zu]: a session policy cannot express this rule", list, index);
        if (text_equal(list, "allow") && !check_reveals(bound, rule, err))
            return err_prefix(err, "allow[%zu]", index);
    }
    return true;
}

static bool check_mint_list(const json_t *bound, const char *key, const char *start,
                            struct err *err)
{
    const json_t *list = mint_value(bound, key);
    bool ok = !list || json_array_size(list) > 0;

    for (size_t i = 0; i < json_array_size(list); i++)
        ok &= text_starts(string_at(list, i), start);
    return ok || err_set(err, ERR_MALFORMED, "see docs/aws.md", "mint.%s must be a list of %s", key,
                         start[0] ? "ARNs" : "actions");
}

static bool check_mint(const json_t *bound, struct err *err)
{
    static const char *const keys[] = {"role_arn", "kms_keys", "reveals", NULL};
    const json_t *role = mint_value(bound, "role_arn");

    if (role && !text_starts(json_string_value(role), "arn:"))
        return err_set(err, ERR_MALFORMED, "write it like arn:aws:iam::123456789012:role/NAME",
                       "mint.role_arn is not an ARN");
    return mint_only(bound, keys, err) && check_mint_list(bound, "kms_keys", "arn:", err) &&
           check_mint_list(bound, "reveals", "", err);
}

bool aws_policy_check(const json_t *bound, const char *region, struct err *err)
{
    AUTO(buf) policy = {0};

    return check_mint(bound, err) && check_rules(bound, "allow", err) &&
           check_rules(bound, "deny", err) && aws_policy_write(bound, region, 0, &policy, err);
}

struct session_policy {
    json_t *statements;
    const char *partition;
    bool sets_acls; /* an allow rule has given the right to */
};

/* Takes its values; `condition` may be NULL. Rules that differ only in origin give one. */
static void add_statement(struct session_policy *policy, bool allow, json_t *actions,
                          json_t *resources, json_t *condition)
{
    /* A Deny that went missing would widen the policy, so that ends the process instead. */
    json_auto_t *statement =
        allocated(json_pack("{s:s, s:o, s:o, s:o*}", "Effect", allow ? "Allow" : "Deny", "Action",
                            actions, "Resource", resources, "Condition", condition));

    if (!list_has(policy->statements, statement))
        json_array_append(policy->statements, statement);
}

/* Takes `value`. It never gives NULL, since a missing condition would widen its statement. */
static json_t *condition(const char *test, const char *key, json_t *value)
{
    return allocated(json_pack("{s:{s:o}}", test, key, value));
}

/* A listing of a shorter prefix shows the same keys, so a deny covers each of those too. */
static json_t *listed_prefixes(bool allow, const char *prefix)
{
    json_t *list = json_pack("[s+]", prefix, "*");

    for (size_t len = 0; !allow && prefix[len] && len < AWS_POLICY_MAX; len++)
        if (((uint8_t)prefix[len] & 0xC0) != 0x80)
            json_array_append_new(list, json_stringn(prefix, len));
    return list;
}

static void add_listing(struct session_policy *policy, bool allow, const char *bucket,
                        const char *prefix)
{
    json_auto_t *resource = json_sprintf("arn:%s:s3:::%s", policy->partition, bucket);
    json_auto_t *listing = json_pack("[ss]", "s3:ListBucket", "s3:ListBucketVersions");

    if (!prefix[0]) {
        add_statement(policy, allow,
                      json_pack("[ssss]", "s3:ListBucket", "s3:ListBucketVersions",
                                "s3:ListBucketMultipartUploads", "s3:GetBucketLocation"),
                      json_incref(resource), NULL);
        return;
    }
    add_statement(policy, allow, json_incref(listing), json_incref(resource),
                  condition("StringLike", "s3:prefix", listed_prefixes(allow, prefix)));
    if (allow)
        return;
    add_statement(policy, false, json_incref(listing), json_incref(resource),
                  condition("Null", "s3:prefix", json_true()));
    /* AWS has no condition on the prefix for this one. */
    add_statement(policy, false, json_string("s3:ListBucketMultipartUploads"),
                  json_incref(resource), NULL);
}

/* MinIO has no ACLs, and refuses a policy that names them. */
static void add_acls(struct session_policy *policy, bool allow, const json_t *rule, json_t *objects)
{
    json_t *acls = json_object_get(rule, "acl");
    struct reader labels;

    if (!json_has_string(json_object_get(rule, "s3"), "write") ||
        (allow ? !acls : !policy->sets_acls) ||
        (allow && !aws_owns_host(origin_host(json_get_string(rule, "origin")), &labels)))
        return;
    policy->sets_acls = true;
    add_statement(policy, allow, json_string("s3:PutObjectAcl"), json_incref(objects),
                  acls ? condition("StringEquals", "s3:x-amz-acl", json_incref(acls)) : NULL);
}

static void add_s3_rule(struct session_policy *policy, bool allow, const json_t *rule)
{
    const json_t *ops = json_object_get(rule, "s3");
    const char *bucket = json_get_string(rule, "bucket"),
               *prefix = json_get_string(rule, "prefix") ?: "";
    json_auto_t *actions = json_array();
    json_auto_t *objects = json_sprintf("arn:%s:s3:::%s/%s*", policy->partition, bucket, prefix);

    add_acls(policy, allow, rule, objects);
    if (!allow && json_object_get(rule, "acl"))
        return;
    for (size_t i = 0; i < COUNT(object_actions); i++) {
        const char *const *names = object_actions[i].actions;
        if (!json_has_string(ops, object_actions[i].op))
            continue;
        for (size_t j = 0; j < ACTIONS_PER_OP_MAX && names[j]; j++)
            json_array_append_new(actions, json_string(names[j]));
    }
    if (json_array_size(actions))
        add_statement(policy, allow, json_incref(actions), json_incref(objects), NULL);
    if (json_has_string(ops, "list"))
        add_listing(policy, allow, bucket, prefix);
}

static void add_rules(struct session_policy *policy, bool allow, const json_t *rules)
{
    JSON_EACH (index, rule, rules) {
        if (json_object_get(rule, "s3"))
            add_s3_rule(policy, allow, rule);
        else if (json_object_get(rule, "aws"))
            add_statement(policy, allow, json_incref(json_object_get(rule, "actions")),
                          json_incref(json_object_get(rule, "resources")), NULL);
    }
}

/* Whether a rule of the list is about deletes that no gateway judges key by key. */
static bool leaves_deletes_to_policy(const json_t *bound, const char *list)
{
    JSON_EACH (index, rule, json_object_get(bound, list))
        if (rule_covers(rule, "s3:DeleteObject") ||
            (bound_is_direct(bound) && json_has_string(json_object_get(rule, "s3"), "delete")))
            return true;
    return false;
}

/* In DeleteObjects, MinIO holds the policy against each key as it is, and then deletes the cleaned
 * one. An empty segment cannot leave a prefix, so it matters only to a deny rule. */
static void deny_unclean_deletes(struct session_policy *policy, const json_t *bound)
{
    static const char *const keys[] = {"*/../*", "*/./*", "*/..", "*/.", "*//*"};
    size_t count = COUNT(keys) - !leaves_deletes_to_policy(bound, "deny");

    if (!leaves_deletes_to_policy(bound, "allow"))
        return;
    json_t *resources = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(resources,
                              json_sprintf("arn:%s:s3:::%s", policy->partition, keys[i]));
    add_statement(policy, false, json_string("s3:DeleteObject"), resources, NULL);
}

static bool allows_only_buckets(const json_t *bound, const char *any_bucket)
{
    JSON_EACH (index, rule, json_object_get(bound, "allow"))
        JSON_EACH (inner, resource, json_object_get(rule, "resources"))
            if (!text_equal(json_get_string(rule, "aws"), "s3") ||
                strncasecmp(json_string_value(resource), any_bucket, strcspn(any_bucket, "*")) != 0)
                return false;
    return !mint_value(bound, "kms_keys");
}

/* 2030-01-01T10:00:00Z, the form that both AWS and MinIO read. */
static json_t *policy_time(int64_t unix_ms)
{
    struct short_text time = time_format(unix_ms);

    return json_sprintf("%.*sZ", (int)strcspn(time.text, "."), time.text);
}

/* A Deny, because a resource's own policy could allow what a timed Allow no longer does. MinIO
 * refuses "*" as action or resource, so a scope that has only buckets names S3 instead. */
static void add_deadline(struct session_policy *policy, const json_t *bound, int64_t deadline)
{
    json_auto_t *any_bucket = json_sprintf("arn:%s:s3:::*", policy->partition);
    bool s3 = allows_only_buckets(bound, json_string_value(any_bucket));

    add_statement(policy, false, json_string(s3 ? "s3:*" : "*"),
                  s3 ? json_incref(any_bucket) : json_string("*"),
                  condition("DateGreaterThanEquals", "aws:CurrentTime", policy_time(deadline)));
}

bool aws_policy_write(const json_t *bound, const char *region, int64_t deadline, struct buf *out,
                      struct err *err)
{
    json_auto_t *document = json_pack("{s:s, s:[]}", "Version", "2012-10-17", "Statement");
    json_t *kms_keys = mint_value(bound, "kms_keys");
    struct session_policy policy = {
        .statements = json_object_get(document, "Statement"),
        .partition = text_starts(region, "cn-")       ? "aws-cn"
                     : text_starts(region, "us-gov-") ? "aws-us-gov"
                                                      : "aws",
    };

    add_rules(&policy, true, json_object_get(bound, "allow"));
    if (kms_keys)
        add_statement(&policy, true, json_pack("[ss]", "kms:Decrypt", "kms:GenerateDataKey"),
                      json_incref(kms_keys),
                      condition("StringLike", "kms:ViaService", json_string("s3.*")));
    add_rules(&policy, false, json_object_get(bound, "deny"));
    deny_unclean_deletes(&policy, bound);
    add_deadline(&policy, bound, deadline);
    /* STS takes nothing above U+00FF, but reads JSON's escapes. */
    AUTO_FREE char *text = allocated(json_dumps(document, JSON_COMPACT | JSON_ENSURE_ASCII));
    buf_add_text(out, text);
    if (strlen(text) > AWS_POLICY_MAX)
        return err_set(err, ERR_TOO_LARGE, "use fewer or shorter rules, or split the template",
                       "the session policy for these rules has %zu characters, and STS takes %d",
                       strlen(text), AWS_POLICY_MAX);
    return true;
}
