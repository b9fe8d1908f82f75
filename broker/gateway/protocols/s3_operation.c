#include "broker/gateway/protocols/s3_operation.h"

#include "base/text.h"

#include <strings.h>
#include <sys/param.h>

#define READ_PARAMS                                                                                \
    "versionId partNumber response-cache-control response-content-disposition "                    \
    "response-content-encoding response-content-language response-content-type response-expires"
#define ACL_HEADER "x-amz-acl"
#define LIST_PARAMS "prefix delimiter encoding-type "
#define SCOPE_HINT "an s3 rule covers only reading, listing, writing and deleting objects"

/* broker/providers/aws_policy.c grants the IAM actions that these need. */
static const struct s3_operation operations[] = {
    {"GetObject", "GET", true, "read", NULL, READ_PARAMS},
    {"HeadObject", "HEAD", true, "read", NULL, READ_PARAMS},
    {"GetObjectAttributes", "GET", true, "read", "attributes", "versionId"},
    /* The aws CLI asks for the tags of every large object that it copies. */
    {"GetObjectTagging", "GET", true, "read", "tagging", "versionId"},
    {"PutObject", "PUT", true, "write", NULL, "", "CopyObject"},
    {"PutObjectAcl", "PUT", true, "write", "acl", ""},
    {"CreateMultipartUpload", "POST", true, "write", "uploads", ""},
    {"UploadPart", "PUT", true, "write", "uploadId", "partNumber", "UploadPartCopy"},
    {"ListParts", "GET", true, "write", "uploadId", "max-parts part-number-marker"},
    {"CompleteMultipartUpload", "POST", true, "write", "uploadId", ""},
    {"AbortMultipartUpload", "DELETE", true, "write", "uploadId", ""},
    /* Not with versionId, which would destroy what a versioned bucket is there to keep. */
    {"DeleteObject", "DELETE", true, "delete", NULL, ""},
    {"DeleteObjects", "POST", false, "delete", "delete", ""},
    {"ListObjects", "GET", false, "list", NULL, LIST_PARAMS "marker max-keys"},
    {"ListObjectsV2", "GET", false, "list", "list-type",
     LIST_PARAMS "continuation-token fetch-owner start-after max-keys"},
    {"ListObjectVersions", "GET", false, "list", "versions",
     LIST_PARAMS "key-marker version-id-marker max-keys"},
    {"ListMultipartUploads", "GET", false, "list", "uploads",
     LIST_PARAMS "key-marker upload-id-marker max-uploads"},
    {"HeadBucket", "HEAD", false, "list", NULL, ""},
    {"GetBucketLocation", "GET", false, "list", "location", ""},
};

static bool is_same(struct reader a, struct reader b)
{
    return a.left == b.left && memcmp(a.at, b.at, a.left) == 0;
}

bool s3_params_have(const struct s3_params *params, struct reader name)
{
    for (size_t i = 0; i < params->count; i++)
        if (is_same(params->at[i], name))
            return true;
    return false;
}

static bool takes_param(const struct s3_operation *operation, struct reader name)
{
    struct reader list = reader_of_text(operation->may_have), word;

    /* Some SDKs repeat the operation's name in x-id, which S3 ignores. */
    if ((operation->needs && reader_is(name, operation->needs)) || reader_is(name, "x-id"))
        return true;
    while (reader_field(&list, ' ', &word))
        if (is_same(word, name))
            return true;
    return false;
}

static const struct reader *first_foreign_param(const struct s3_operation *operation,
                                                const struct s3_params *params)
{
    for (size_t i = 0; i < params->count; i++)
        if (!takes_param(operation, params->at[i]))
            return &params->at[i];
    return NULL;
}

const struct s3_operation *s3_operation_find(const char *method, bool on_object,
                                             const struct s3_params *params, struct err *err)
{
    const struct reader *foreign = NULL;

    for (size_t i = 0; i < COUNT(operations); i++) {
        const struct s3_operation *operation = &operations[i];
        if (!text_equal(operation->method, method) || operation->on_object != on_object ||
            (operation->needs && !s3_params_have(params, reader_of_text(operation->needs))))
            continue;
        if (!(foreign = first_foreign_param(operation, params)))
            return operation;
    }
    if (!foreign && params->count)
        foreign = &params->at[0];
    if (!foreign && !on_object && text_equal(method, "POST"))
        err_set(err, ERR_UNSUPPORTED, "upload with PUT",
                "a POST form upload cannot be signed again");
    else
        err_set(err, ERR_OUT_OF_SCOPE, SCOPE_HINT, "no s3 rule allows %s on %s%s%.*s", method,
                on_object ? "an object" : "a bucket", foreign ? " with ?" : "",
                foreign ? (int)MIN(foreign->left, 64) : 0,
                foreign ? (const char *)foreign->at : "");
    return NULL;
}

static bool starts_nocase(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool starts_with_any(const char *name, const char *const *starts)
{
    for (; *starts; starts++)
        if (starts_nocase(name, *starts))
            return true;
    return false;
}

static bool header_is_plain(const struct header *header)
{
    static const char *const plain[] = {
        "x-amz-api-version",
        "x-amz-checksum-",
        "x-amz-content-sha256",
        "x-amz-copy-source",
        "x-amz-date",
        "x-amz-decoded-content-length",
        "x-amz-expected-bucket-owner",
        "x-amz-if-match-",
        "x-amz-max-parts",
        "x-amz-meta-",
        "x-amz-metadata-directive",
        "x-amz-mp-object-size",
        "x-amz-object-annotation-directive",
        "x-amz-object-attributes",
        "x-amz-optional-object-attributes",
        "x-amz-part-number-marker",
        "x-amz-request-payer",
        "x-amz-sdk-",
        "x-amz-security-token",
        "x-amz-server-side-encryption",
        "x-amz-source-expected-bucket-owner",
        "x-amz-storage-class",
        "x-amz-tagging-directive",
        "x-amz-te",
        "x-amz-user-agent",
        "x-goog-api-client",
        "x-goog-hash",
        "x-goog-if-",
        "x-goog-meta-",
        NULL,
    };
    static const char *const vendors[] = {"x-amz-", "x-goog-", "x-minio-", "x-rgw-", NULL};

    if (strcasecmp(header->name, ACL_HEADER) == 0) /* s3_read_acl has it judged */
        return true;
    if (strcasecmp(header->name, "x-amz-trailer") == 0)
        return starts_nocase(header->value, "x-amz-checksum-") && !strchr(header->value, ',');
    if (starts_nocase(header->name, "x-amz-meta-snowball-")) /* MinIO unpacks it to other keys */
        return false;
    return !starts_with_any(header->name, vendors) || starts_with_any(header->name, plain);
}

bool s3_read_acl(struct client_request *request, const struct s3_operation *operation,
                 struct err *err)
{
    const char *acl = headers_get(&request->headers, ACL_HEADER);
    bool only_sets_acl = text_equal(operation->name, "PutObjectAcl");

    if (headers_count(&request->headers, ACL_HEADER) > 1)
        return err_set(err, ERR_MALFORMED, "send it once", ACL_HEADER " is repeated");
    if (only_sets_acl && (!acl || request->length != 0))
        return err_set(err, ERR_OUT_OF_SCOPE,
                       "name a canned ACL in " ACL_HEADER ", and send no body",
                       "no s3 rule allows PUT on an object with ?acl and a list of grants");
    /* Some clients always state the default, for which S3 would want the right to set ACLs. */
    if (text_equal(acl, "private") && !only_sets_acl) {
        headers_remove(&request->headers, ACL_HEADER);
        return true;
    }
    if (acl && !text_equal(operation->op, "write"))
        return err_set(err, ERR_OUT_OF_SCOPE, "leave the header out",
                       "no s3 rule allows the header " ACL_HEADER " on %s", operation->name);
    if (acl)
        request->action.acl = lossless_copy(&request->arena, reader_of_text(acl));
    return true;
}

bool s3_check_headers(const struct headers *headers, struct err *err)
{
    if (headers_count(headers, "x-amz-copy-source") > 1)
        return err_set(err, ERR_MALFORMED, "send it once", "X-Amz-Copy-Source is repeated");
    for (size_t i = 0; i < headers->count; i++)
        if (!header_is_plain(&headers->at[i]))
            return err_set(err, ERR_OUT_OF_SCOPE, "leave the header out: " SCOPE_HINT,
                           "no s3 rule allows the header %.64s", headers->at[i].name);
    return true;
}
