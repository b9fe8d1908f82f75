/* The credential protocols of git, the AWS tools and kubectl. The broker reuses a lease while it
 * has enough life left, so these keep no cache. */
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "shim/commands.h"
#include "shim/own_task.h"
#include "shim/tool_setup.h"
#include "shim/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { GIT_REQUEST_MAX = 256 << 10, GIT_LINE_MAX = 65535 };

#define KUBE_API_VERSION "client.authentication.k8s.io/v1"

/* Reads git's lines of KEY=VALUE into an object. A caller may keep its end open after the blank
 * line, so this cannot wait for the end of input. */
static bool read_git_request(json_t *request, struct err *err)
{
    static char text[GIT_LINE_MAX + 2];

    for (size_t total = 0; fgets(text, sizeof text, stdin) && text[0] != '\n';) {
        struct reader line = reader_of_text(text), key;

        total += line.left;
        if (line.left > GIT_LINE_MAX || total > GIT_REQUEST_MAX)
            return err_set(err, ERR_TOO_LARGE, "let git call this command",
                           "the request is longer than git's protocol allows");
        line = reader_trim(line);
        if (reader_until(&line, "=", &key))
            json_object_setn_new_nocheck(request, (const char *)key.at, key.left, json_bytes(line));
    }
    return true;
}

/* NULL if the request names no protocol or no host. */
static json_t *credential_query(const json_t *request)
{
    const char *protocol = json_get_string(request, "protocol");
    struct reader host = reader_of_text(json_get_string(request, "host"));
    struct reader repo = reader_of_text(json_get_string(request, "path"));

    if (!protocol || !*protocol || !host.left)
        return NULL;
    reader_chop(&host, text_equal(protocol, "https") ? ":443" : ":80");
    reader_chop(&repo, "/");
    reader_chop(&repo, "/info/lfs");
    reader_chop(&repo, ".git");
    return json_pack("{s:s++#, s:o*}", "origin", protocol, "://", host.at, (int)host.left, "repo",
                     repo.left ? json_stringn((const char *)repo.at, repo.left) : NULL);
}

static bool print_git_answer(const json_t *lease, struct err *err)
{
    const char *username =
        json_get_string(json_object_get(lease, "credential"), "username") ?: "x-access-token";
    const char *token = json_get_string(lease, "token");
    const char *expiry = json_get_string(lease, "expires_at");
    AUTO(buf) answer = {0};
    int64_t expires_at = 0;

    if (strpbrk(username, "\r\n") || strpbrk(token, "\r\n"))
        return err_set(err, ERR_UPSTREAM, "tell the broker's admin",
                       "the credential has a line break, which git cannot take");
    if (!time_parse(expiry ? expiry : "", &expires_at, err))
        return false;
    buf_printf(&answer, "username=%s\npassword=%s\npassword_expiry_utc=%" PRId64 "\n", username,
               token, expires_at / SECOND_MS);
    return print_text(&answer, err);
}

static bool run_git_credential(struct args *args, struct err *err)
{
    json_auto_t *request = json_object(), *lease = NULL;

    if (!read_git_request(request, err))
        return false;
    json_auto_t *query = credential_query(request);
    if (!query || !text_equal(args->operands[0], "get"))
        return true;
    if (lease_await("/v1/credentials", query, &lease, err))
        return print_git_answer(lease, err);
    if (err->code != ERR_NOT_FOUND)
        return false;
    /* No answer is how a helper says "not mine". Git passes the reason on to the user. */
    (void)err_report(err);
    return true;
}

static bool lease_of_kind(const char *kind, const char *grant, json_t **out, struct err *err)
{
    json_auto_t *query =
        grant ? json_pack("{s:o}", "grant", json_text(grant)) : json_pack("{s:s}", "kind", kind);

    return lease_await("/v1/credentials", query, out, err);
}

static bool run_aws_credentials(struct args *args, struct err *err)
{
    json_auto_t *lease = NULL, *answer = NULL;

    if (!lease_of_kind("aws", args->operands[0], &lease, err))
        return false;
    const json_t *credential = json_object_get(lease, "credential");
    const char *secret = json_get_string(credential, "secret_access_key");
    if (credential && !secret)
        return err_set(err, ERR_USAGE, "name a grant of an aws secret; see `chit-shim grants`",
                       "this grant's credential is not for AWS");
    /* Under proxy delivery the token is the key id, and the gateway ignores the signature. */
    answer =
        json_pack("{s:i, s:s, s:s, s:s*, s:s*}", "Version", 1, "AccessKeyId",
                  json_get_string(lease, "token"), "SecretAccessKey", secret ? secret : PLACEHOLDER,
                  "SessionToken", json_get_string(credential, "session_token"), "Expiration",
                  json_get_string(lease, "expires_at"));
    return print_line_of_json(answer, err);
}

static bool run_kube_credential(struct args *args, struct err *err)
{
    json_auto_t *info = json_loads(getenv("KUBERNETES_EXEC_INFO") ?: "", 0, NULL);
    json_auto_t *lease = NULL, *answer = NULL;
    const char *version = json_get_string(info, "apiVersion");

    if (!lease_of_kind("kubernetes", args->operands[0], &lease, err))
        return false;
    answer =
        json_pack("{s:s, s:s, s:{s:s, s:s*}}", "apiVersion", version ? version : KUBE_API_VERSION,
                  "kind", "ExecCredential", "status", "token", json_get_string(lease, "token"),
                  "expirationTimestamp", json_get_string(lease, "expires_at"));
    return print_line_of_json(answer, err);
}

const struct command credential_commands[] = {
    {
        .name = "git-credential",
        .operands = "OPERATION",
        .summary = "Answer git as a credential helper",
        .details = "It answers `get` and ignores the other operations. Set credential.useHttpPath, "
                   "so that the grant is chosen by repository. `exec` does both for direct grants.",
        .run = run_git_credential,
    },
    {
        .name = "aws-credentials",
        .operands = "[GRANT]",
        .summary = "Answer the AWS tools as a credential_process",
        .details = "Without GRANT, it uses the task's first grant of an aws secret.",
        .run = run_aws_credentials,
    },
    {
        .name = "kube-credential",
        .operands = "[GRANT]",
        .summary = "Answer kubectl as an exec credential plugin",
        .details = "Without GRANT, it uses the task's first grant of a kubernetes secret.",
        .run = run_kube_credential,
    },
    {0},
};
