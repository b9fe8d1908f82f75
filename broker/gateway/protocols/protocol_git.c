/* Git's smart HTTP, in every version, and the endpoints of Git LFS. They are claimed by the shape
 * of the path on any origin, so that no http rule can open them. */
#include "base/text.h"
#include "broker/gateway/protocols/lfs.h"
#include "broker/gateway/protocols/pktline.h"

#include <string.h>
#include <strings.h>

enum { EXPLAINED_REFS_MAX = 100 }; /* of a refused push; the reason can be longer than a command */

enum endpoint { NOT_GIT, DISCOVERY, UPLOAD_PACK, RECEIVE_PACK, LFS, UNSUPPORTED };

static const struct marker {
    const char *text; /* what follows the repository */
    enum endpoint endpoint;
} markers[] = {
    {"/info/refs", DISCOVERY},
    {"/git-upload-pack", UPLOAD_PACK},
    {"/git-receive-pack", RECEIVE_PACK},
    {"/info/lfs", LFS},
    {"/gitlab-lfs/objects", LFS},
    {"/git-upload-archive", UNSUPPORTED},
    /* The dumb protocol, which serves a repository as files. */
    {".git/HEAD", UNSUPPORTED},
    {".git/objects", UNSUPPORTED},
};

struct place {
    enum endpoint endpoint;
    struct reader repo;
    const char *rest; /* of the path, after the marker */
};

static const struct marker *marker_at(const char *at)
{
    for (size_t i = 0; i < COUNT(markers); i++) {
        size_t len = strlen(markers[i].text);
        if (strncasecmp(at, markers[i].text, len) == 0 && (at[len] == '\0' || at[len] == '/'))
            return &markers[i];
    }
    return NULL;
}

/* Spellings that only a lenient server takes for an endpoint are claimed too, to be refused. So is
 * a path with two markers, where servers differ on which counts. */
static struct place locate(const char *path)
{
    struct place place = {NOT_GIT};

    for (const char *at = path; (at = strpbrk(at, "/.")); at++) {
        const struct marker *marker = marker_at(at);
        if (!marker)
            continue;
        const char *rest = at + strlen(marker->text);
        bool exact = place.endpoint == NOT_GIT && at > path && text_starts(at, marker->text) &&
                     (marker->endpoint == LFS || !rest[0]);
        place = (struct place){exact ? marker->endpoint : UNSUPPORTED,
                               reader_of(path, (size_t)(at - path)), rest};
    }
    reader_skip(&place.repo, "/");
    reader_chop(&place.repo, ".git");
    return place;
}

static bool git_claims(const struct client_request *request)
{
    return locate(request->path.data).endpoint != NOT_GIT;
}

static enum parse_state set_op(json_t *action, bool push, struct err *err)
{
    return action_set(action, "op", json_string(push ? "push" : "fetch"), err) ? READ_DONE
                                                                               : READ_FAILED;
}

static enum parse_state unsupported(struct err *err, const char *what)
{
    err_set(err, ERR_UNSUPPORTED, "fetch and push with git's smart HTTP protocol",
            "chit does not proxy %s", what);
    return READ_FAILED;
}

static enum parse_state read_discovery(const struct client_request *request, json_t *action,
                                       struct err *err)
{
    bool push = text_equal(request->query.data, "service=git-receive-pack");

    if (!text_equal(request->method, "GET") ||
        (!push && !text_equal(request->query.data, "service=git-upload-pack")))
        return unsupported(err, "info/refs but as a GET with one service");
    return set_op(action, push, err);
}

/* Before a large push git sends a lone flush, to learn whether it is let in. */
static enum parse_state read_probe(const struct client_request *request, json_t *action,
                                   struct err *err)
{
    if (!text_equal(request->body.data, "0000") || request->body.len != strlen("0000"))
        return unsupported(err, "a push without commands");
    return request->body_complete ? set_op(action, true, err) : READ_MORE;
}

static enum parse_state read_push(struct client_request *request, json_t *action, struct err *err)
{
    struct reader in = reader_of(request->body.data, request->body.len);

    if (!request->notes)
        request->notes = json_object();
    if (!json_object_get(request->notes, "complete")) {
        enum parse_state reading = reader_take(&in, request->scanned, NULL)
                                       ? push_read(&in, request->notes, err)
                                       : READ_MORE;
        request->scanned = request->body.len - in.left;
        if (reading != READ_DONE)
            return reading;
    }
    json_t *refs = json_object_get(request->notes, "refs");
    if (!action_set(request->notes, "complete", json_true(), err))
        return READ_FAILED;
    if (json_array_size(refs) == 0)
        return read_probe(request, action, err);
    if (json_has_string(json_object_get(request->notes, "capabilities"), "push-options")) {
        err_set(err, ERR_UNSUPPORTED, "push without -o, and unset push.pushOption",
                "push options are refused, since they can merge branches or change settings");
        return READ_FAILED;
    }
    headers_remove(&request->headers, "Accept-Encoding"); /* see push_report.h */
    return action_set(action, "refs", json_incref(refs), err) ? set_op(action, true, err)
                                                              : READ_FAILED;
}

/* Any write to the locks that is not known to be harmless may remove another user's. */
static enum parse_state read_locks(const struct client_request *request, const char *rest,
                                   json_t *action, struct err *err)
{
    const char *operation = "lock";

    if (text_equal(rest, "/locks/verify") && text_equal(request->method, "POST")) {
        operation = "verify-locks";
    } else if (!text_equal(rest, "/locks")) {
        if (!request->body_complete)
            return READ_MORE;
        operation = lfs_is_plain_unlock(request) ? "unlock" : "force-unlock";
    }
    if (!action_set(action, "operation", json_string(operation), err))
        return READ_FAILED;
    return set_op(action, true, err);
}

static enum parse_state read_lfs(struct client_request *request, const char *rest, json_t *action,
                                 struct err *err)
{
    bool upload = !text_equal(request->method, "GET") && !text_equal(request->method, "HEAD");

    if (!action_set(action, "lfs", json_true(), err))
        return READ_FAILED;
    /* An escape may hide the word, from all but a server that folds case. */
    bool about_locks =
        strcasestr(rest, "lock") || (strchr(rest, '%') && !text_equal(request->method, "PUT"));
    if (upload && about_locks && !strcasestr(rest, "/batch"))
        return read_locks(request, rest, action, err);
    if (!strcasestr(rest, "/batch"))
        return set_op(action, upload, err);
    if (!text_equal(rest, "/objects/batch") || !text_equal(request->method, "POST") ||
        request->query.len)
        return unsupported(err, "an LFS batch but as a POST to objects/batch");
    if (!request->body_complete)
        return READ_MORE;
    request->edit_reply = true;
    return lfs_read_batch(reader_of(request->body.data, request->body.len), &upload, err)
               ? set_op(action, upload, err)
               : READ_FAILED;
}

static enum parse_state git_read(struct client_request *request, json_t *action, struct err *err)
{
    struct place place = locate(request->path.data);

    if (place.endpoint == UNSUPPORTED || request->upgrade)
        return unsupported(err, "this form of git request");
    if (!action_set(action, "repo", json_bytes(place.repo), err))
        return READ_FAILED;
    if (place.endpoint == DISCOVERY)
        return read_discovery(request, action, err);
    /* Git compresses only fetch requests, whose body decides nothing. */
    if (place.endpoint != UPLOAD_PACK && headers_get(&request->headers, "Content-Encoding"))
        return unsupported(err, "a compressed push or LFS request");
    if (place.endpoint == LFS)
        return read_lfs(request, place.rest, action, err);
    if (!text_equal(request->method, "POST") || request->query.len)
        return unsupported(err, "a git service but as a POST without a query");
    return place.endpoint == RECEIVE_PACK ? read_push(request, action, err)
                                          : set_op(action, false, err);
}

static bool git_attach(struct client_request *request, const json_t *credential, struct mask *mask,
                       struct err *err)
{
    return attach_token(request, credential, "Basic", mask, err);
}

static void add_ref_status(struct buf *report, const json_t *ref, const char *reason)
{
    AUTO(buf) line = {0};

    buf_add_text(&line, "ng ");
    buf_add_json_bytes(&line, ref);
    buf_add_text(&line, " chit: ");
    buf_add_printable(&line, reason);
    buf_add_char(&line, '\n');
    pktline_add(report, reader_of(line.data, line.len));
    report->failed |= line.failed;
}

/* What receive-pack itself answers when a hook declines, so git prints each ref with the reason. */
static void refuse_push(const json_t *push, const struct err *err, struct refusal *refusal)
{
    bool side_band = json_has_string(json_object_get(push, "capabilities"), "side-band-64k");
    struct refusal words = {0};
    AUTO(buf) report = {0};
    json_t *command;
    size_t i;

    pktline_add(&report, reader_of_text("unpack ok\n"));
    json_array_foreach (json_object_get(push, "refs"), i, command)
        add_ref_status(&report, json_object_get(command, "ref"),
                       i < EXPLAINED_REFS_MAX ? err->message : "refused with the rest");
    buf_add_text(&report, "0000");
    refusal_text(err, &words);
    if (side_band) {
        pktline_add_band(&refusal->body, 2, reader_of(words.body.data, words.body.len));
        pktline_add_band(&refusal->body, 1, reader_of(report.data, report.len));
        buf_add_text(&refusal->body, "0000");
    } else {
        buf_add(&refusal->body, report.data, report.len);
    }
    refusal->body.failed |= report.failed || words.body.failed;
    refusal->status = 200;
    refusal->content_type = "application/x-git-receive-pack-result";
    buf_drop(&words.body);
}

/* Git shows no body of a failed POST, but does show an ERR packet in one that succeeded. */
static void refuse_in_packet(const struct err *err, struct refusal *refusal)
{
    struct refusal words = {0};

    buf_add_text(&words.body, "ERR ");
    refusal_text(err, &words);
    pktline_add(&refusal->body, reader_of(words.body.data, words.body.len));
    refusal->body.failed |= words.body.failed;
    refusal->status = 200;
    refusal->content_type = "application/x-git-upload-pack-result";
    buf_drop(&words.body);
}

static bool wants_report(const json_t *push)
{
    const json_t *capabilities = json_object_get(push, "capabilities");

    return json_has_string(capabilities, "report-status") ||
           json_has_string(capabilities, "report-status-v2");
}

static void git_refuse(const struct client_request *request, const struct err *err,
                       struct refusal *refusal)
{
    enum endpoint endpoint = locate(request->path.data).endpoint;

    if (endpoint == LFS) {
        refusal_json(err, refusal);
        refusal->content_type = "application/vnd.git-lfs+json";
    } else if (wants_report(request->notes)) {
        refuse_push(request->notes, err, refusal);
    } else if (endpoint == UPLOAD_PACK &&
               text_starts(headers_get(&request->headers, "User-Agent"), "git/")) {
        refuse_in_packet(err, refusal);
    } else {
        refusal_text(err, refusal);
    }
}

const struct protocol protocol_git = {
    .name = "git",
    .body_max = PUSH_HEAD_MAX,
    .claims = git_claims,
    .read = git_read,
    .attach = git_attach,
    .edit = lfs_edit_batch,
    .refuse = git_refuse,
};
