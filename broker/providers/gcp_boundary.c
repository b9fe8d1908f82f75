#include "broker/providers/gcp_boundary.h"

#include "broker/providers/narrowing.h"

enum { BOUNDARY_RULES_MAX = 10, BOUNDARY_MAX = 2048 };

#define STORAGE_HOST "storage.googleapis.com"

/* What one rule allows in one bucket. */
struct bucket_rights {
    struct reader bucket;
    const char *prefix;
    bool read, list, write, deletes;
};

/* For BUCKET.storage.googleapis.com, *bucket is that label; otherwise it is empty. */
static bool is_storage_rule(const json_t *rule, struct reader *bucket)
{
    struct reader host = reader_of_text(json_get_string(rule, "origin"));

    *bucket = reader_of_text("");
    if (json_object_get(rule, "s3"))
        return true;
    if (!reader_skip(&host, "https://") || !reader_chop(&host, STORAGE_HOST) ||
        (host.left && !reader_chop(&host, ".")))
        return false;
    *bucket = host;
    return true;
}

static struct bucket_rights reach_of_s3(const json_t *rule)
{
    const json_t *operations = json_object_get(rule, "s3");

    return (struct bucket_rights){
        reader_of_text(json_get_string(rule, "bucket")),
        json_get_string(rule, "prefix") ?: "",
        json_has_string(operations, "read"),
        json_has_string(operations, "list"),
        json_has_string(operations, "write"),
        json_has_string(operations, "delete"),
    };
}

/* An http rule shows only its bucket, since the JSON API has object names in queries and bodies.
 * The prefix comes from `mint`. */
static struct bucket_rights reach_of_http(const json_t *rule, struct reader bucket,
                                          const char *prefix)
{
    const json_t *methods = json_object_get(rule, "http");
    struct reader path = reader_of_text(json_get_string(rule, "path"));
    bool any = json_has_string(methods, "*");
    bool read = any || json_has_string(methods, "GET") || json_has_string(methods, "HEAD");

    if (bucket.left == 0 &&
        (reader_skip(&path, "/storage/v1/b/") || reader_skip(&path, "/upload/storage/v1/b/") ||
         reader_skip(&path, "/download/storage/v1/b/") ||
         reader_skip(&path, "/resumable/upload/storage/v1/b/") ||
         (!reader_skip(&path, "/storage/v1/") && reader_skip(&path, "/"))))
        (void)!reader_field(&path, '/', &bucket);
    return (struct bucket_rights){
        bucket,
        prefix ?: "",
        read,
        read,
        rule_access(rule) == ACCESS_WRITE,
        any || json_has_string(methods, "DELETE") || json_has_string(methods, "PATCH"),
    };
}

static void add_quoted(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if ((uint8_t)*text < ' ' || *text == '\'' || *text == '\\')
            buf_printf(out, "\\x%02x", (unsigned)*text);
        else
            buf_add_char(out, *text);
    }
}

static void add_objects_test(struct buf *out, const struct bucket_rights *reach, const char *prefix)
{
    buf_printf(out, "resource.name.startsWith('projects/_/buckets/%.*s/objects/",
               (int)reach->bucket.left, reach->bucket.at);
    add_quoted(out, prefix);
    buf_add_text(out, "')");
}

/* A listing is checked against the bucket and shows its prefix in an attribute. Other requests
 * lack the attribute, and so would pass a test for the empty prefix. */
static void add_condition(struct buf *out, const struct bucket_rights *reach, bool objects,
                          bool listing)
{
    if (objects && listing && !reach->prefix[0])
        return;
    if (objects)
        add_objects_test(out, reach, reach->prefix);
    if (objects && listing)
        buf_add_text(out, " || ");
    if (listing && !reach->prefix[0]) {
        buf_add_char(out, '!');
        add_objects_test(out, reach, "");
    } else if (listing) {
        buf_add_text(out, "api.getAttribute('" STORAGE_HOST "/objectListPrefix', '').startsWith('");
        add_quoted(out, reach->prefix);
        buf_add_text(out, "')");
    }
}

static void add_rule(json_t *rules, const struct bucket_rights *reach, const char *role,
                     bool objects, bool listing)
{
    AUTO(buf) condition = {0};

    add_condition(&condition, reach, objects, listing);
    json_auto_t *rule =
        json_pack("{s:s+%, s:[s+]}", "availableResource", "//" STORAGE_HOST "/projects/_/buckets/",
                  reach->bucket.at, reach->bucket.left, "availablePermissions",
                  "inRole:roles/storage.", role);
    if (condition.len)
        json_object_set_new(rule, "availabilityCondition",
                            json_pack("{s:s}", "expression", condition.data));
    if (!list_has(rules, rule))
        json_array_append(rules, rule);
}

/* A boundary names roles, and the least role that deletes also reads and writes. */
static bool add_reach(json_t *rules, const struct bucket_rights *reach, bool direct,
                      struct err *err)
{
    if (!is_plain_name(reach->bucket, "-_."))
        return err_set(err, ERR_MALFORMED, "name the bucket, or use a parameter for it",
                       "a Google token can be narrowed only to whole bucket names");
    if (reach->deletes && direct && !(reach->read && reach->write))
        return err_set(err, ERR_MALFORMED,
                       "allow read and write in this rule too, or use proxy delivery",
                       "Google has no role that deletes without reading and writing");
    if (reach->deletes) {
        add_rule(rules, reach, "objectUser", true, reach->list);
        return true;
    }
    if (reach->write)
        add_rule(rules, reach, "objectCreator", true, false);
    if (reach->read || reach->list)
        add_rule(rules, reach, "objectViewer", reach->read, reach->list);
    return true;
}

bool gcp_boundary(const json_t *bound, struct buf *options, struct err *err)
{
    const json_t *allow = json_object_get(bound, "allow");
    json_auto_t *rules = json_array();
    size_t others = 0;

    if (mint_value(bound, "prefix") && !mint_text(bound, "prefix"))
        return err_set(err, ERR_MALFORMED, "write it like \"reports/\"",
                       "mint.prefix must be a string");
    JSON_EACH (i, rule, allow) {
        struct reader bucket;

        if (!is_storage_rule(rule, &bucket)) {
            others++;
            continue;
        }
        struct bucket_rights reach = json_object_get(rule, "s3")
                                         ? reach_of_s3(rule)
                                         : reach_of_http(rule, bucket, mint_text(bound, "prefix"));
        if (!add_reach(rules, &reach, bound_is_direct(bound), err))
            return err_prefix(err, "allow[%zu]", i);
    }
    if (others == json_array_size(allow))
        return true;
    if (others)
        return err_set(err, ERR_MALFORMED, "put the Cloud Storage rules in a template of their own",
                       "a token that is downscoped for Cloud Storage works for no other service");
    if (json_array_size(rules) > BOUNDARY_RULES_MAX)
        return err_set(err, ERR_TOO_LARGE, "use fewer buckets and prefixes in one template",
                       "the rules need %zu entries in Google's access boundary, which holds %d",
                       json_array_size(rules), BOUNDARY_RULES_MAX);
    json_auto_t *boundary = json_pack("{s:{s:O}}", "accessBoundary", "accessBoundaryRules", rules);
    buf_add_json(options, boundary);
    if (options->len > BOUNDARY_MAX)
        return err_set(err, ERR_TOO_LARGE, "use fewer or shorter prefixes in one template",
                       "the rules need %zu characters in Google's access boundary, which holds %d",
                       options->len, BOUNDARY_MAX);
    return true;
}
