#include "broker/audit/digest.h"

#include "base/text.h"
#include "broker/audit/describe.h"
#include "broker/audit/push.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Deeper than the keeper allows; it only keeps a forged log from making a loop. */
enum { ANCESTORS_MAX = 64 };

struct digest {
    struct audit_query period;
    struct short_text now;
    json_t *lists;
    /* What later records of this chain may still change, by id. */
    json_t *tasks, *approvals, *usable;
    json_t *pushes; /* by the seq of their use, until its result */
};

/* One record, as the handlers see it. They return false only when out of memory. */
struct step {
    struct digest *digest;
    struct record *record;
    json_t *fields;
    json_t *task; /* NULL if its beginning was not read */
    bool in_period, after_period;
};

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A new object with those of the members that `from` has. */
static json_t *pick(const json_t *from, const char *const *keys)
{
    json_auto_t *out = json_object();

    for (; *keys; keys++)
        if (json_object_get(from, *keys) &&
            json_object_set(out, *keys, json_object_get(from, *keys)) != 0)
            return NULL;
    return MOVE(out);
}

/* Takes `value`. */
static bool put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static bool put_member(json_t *object, const char *key, const json_t *from, const char *from_key)
{
    return put(object, key, json_incref(json_object_get(from, from_key) ?: json_null()));
}

static bool list(const struct step *s, const char *name, json_t *item)
{
    return json_array_append(json_object_get(s->digest->lists, name), item) == 0;
}

/* A task or an approval is shown if it has a record from up to the period's end, and is unfinished
 * or has one from the period's start on. A clock can be set back, so any record may be the one. */
static bool note_time(const struct step *s, json_t *item)
{
    return !item || ((s->after_period || put(item, "began", json_true())) &&
                     (!(s->in_period || s->after_period) || put(item, "reached", json_true())));
}

static bool list_if_shown(struct digest *digest, const char *name, json_t *item, bool finished)
{
    bool began = json_object_del(item, "began") == 0;
    bool reached = json_object_del(item, "reached") == 0;

    return !began || (finished && !reached) ||
           json_array_append(json_object_get(digest->lists, name), item) == 0;
}

/* What the page orders the lists by. */
static json_t *place_of(const struct step *s)
{
    return json_pack("{s:s*, s:I}", "broker", s->record->broker, "seq", (json_int_t)s->record->seq);
}

static void count(const struct step *s, const char *key, int64_t more)
{
    json_t *number = json_object_get(s->task, key);

    if (s->in_period)
        json_integer_set(number, json_integer_value(number) + more);
}

static json_t *member_of(const json_t *map, const struct step *s, const char *key)
{
    return json_object_get(map, json_get_string(s->fields, key));
}

static json_t *grant_of(const struct step *s)
{
    return member_of(json_object_get(s->task, "grants"), s, "grant");
}

static json_t *scope_text(const json_t *grant)
{
    AUTO(buf) scope = {0};

    const struct fields terms = fields_of((json_t *)grant);
    buf_add_scope(&scope, &terms);
    return scope.failed ? NULL : json_string_nocheck(buf_text(&scope));
}

/* Every rule starts out unused, under the name that `use` records give it. */
static bool add_grant(json_t *task, const json_t *grant, const char *id)
{
    json_auto_t *unused = json_object();
    json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(json_object_get(grant, "bound"), "allow"), i, rule) {
        char name[32];

        (void)snprintf(name, sizeof name, "allow[%zu]", i);
        if (!put(unused, name, json_incref(rule)))
            return false;
    }
    return !id || put(json_object_get(task, "grants"), id,
                      json_pack("{s:o, s:O}", "scope", scope_text(grant), "unused", unused));
}

static bool on_task_create(struct step *s)
{
    const char *id = json_get_string(s->fields, "task");
    json_t *grant;
    size_t i;

    if (!id)
        return true;
    json_auto_t *task =
        pick(s->fields, KEYS("task", "name", "user", "parent", "time", "expires_at"));
    if (json_object_update_new(task, place_of(s)) != 0 || !note_time(s, task) ||
        json_object_update_new(task, json_pack("{s:i, s:i, s:i, s:{}}", "leases", 0, "uses", 0,
                                               "refusals", 0, "grants")) != 0)
        return false;
    json_array_foreach (json_object_get(s->fields, "grants"), i, grant)
        if (!add_grant(task, grant, json_get_string(grant, "id")))
            return false;
    return put(s->digest->tasks, id, json_incref(task));
}

static bool on_grant_add(struct step *s)
{
    return !s->task || s->after_period ||
           add_grant(s->task, s->fields, json_get_string(s->fields, "grant"));
}

/* A lease ends with its task, or with no task with a restore. An upstream credential does not. */
static void end_leases(struct digest *digest, const char *task)
{
    const char *id;
    json_t *entry;
    void *next;

    json_object_foreach_safe (digest->usable, next, id, entry)
        if (!json_object_get(entry, "credential") &&
            (!task || text_equal(json_get_string(entry, "task"), task)))
            json_object_del(digest->usable, id);
}

static bool end_task(const struct step *s, const char *id, json_t *task)
{
    bool ok = note_time(s, task) && put_member(task, "ended_at", s->fields, "time") &&
              put_member(task, "end_reason", s->fields, "reason") &&
              list_if_shown(s->digest, "tasks", task, true);

    json_object_del(s->digest->tasks, id);
    return ok;
}

static bool on_task_end(struct step *s)
{
    const char *id = json_get_string(s->fields, "task");

    if (id)
        end_leases(s->digest, id);
    return !s->task || end_task(s, id, s->task);
}

static bool on_restore(struct step *s)
{
    const char *id;
    json_t *task;
    void *next;

    end_leases(s->digest, NULL);
    json_object_foreach_safe (s->digest->tasks, next, id, task)
        if (!end_task(s, id, task))
            return false;
    return true;
}

static bool is_past(const struct digest *digest, const char *time)
{
    return time && strcmp(time, digest->now.text) <= 0;
}

static bool on_issue(struct step *s)
{
    const char *id = json_get_string(s->fields, "lease");
    json_t *grant = grant_of(s);

    count(s, "leases", 1);
    if (grant && json_is_false(json_object_get(s->fields, "uses_recorded")) &&
        !put(grant, "uses_recorded", json_false()))
        return false;
    if (!id || s->after_period || is_past(s->digest, json_get_string(s->fields, "expires_at")))
        return true;
    json_auto_t *entry = pick(s->fields, KEYS("lease", "task", "secret"));
    return put_member(entry, "usable_until", s->fields, "expires_at") &&
           put(entry, "state", json_string("live lease")) &&
           put(s->digest->usable, id, json_incref(entry));
}

static bool on_lease_end(struct step *s)
{
    json_object_del(s->digest->usable, json_get_string(s->fields, "lease"));
    return true;
}

static bool add_push(struct step *s, bool allowed)
{
    const json_t *action = json_object_get(s->fields, "action");
    const json_t *refs = json_object_get(action, "refs");

    if (!s->in_period || !json_array_size(refs))
        return true;
    json_auto_t *push = pick(s->fields, KEYS("time", "task", "user", "approver", "origin", "code"));
    return json_object_update_new(push, place_of(s)) == 0 &&
           json_object_update_new(push, pick(action, KEYS("repo"))) == 0 &&
           put(push, "refs", push_refs(refs, allowed)) &&
           put(push, "allowed", json_boolean(allowed)) && list(s, "pushes", push) &&
           (!allowed || put(s->digest->pushes, seq_text(s->record->seq).text, json_incref(push)));
}

/* A right that a subtask uses was also used by the tasks that handed it down. */
static void mark_used(const struct step *s)
{
    const char *scope = json_get_string(grant_of(s), "scope"), *id;
    const char *rule = json_get_string(s->fields, "rule");
    const json_t *task = s->task;
    json_t *grant;

    for (size_t depth = 0; task && depth < ANCESTORS_MAX; depth++) {
        json_object_foreach (json_object_get(task, "grants"), id, grant)
            if (depth ? text_equal(json_get_string(grant, "scope"), scope) : grant == grant_of(s))
                json_object_del(json_object_get(grant, "unused"), rule);
        task = json_object_get(s->digest->tasks, json_get_string(task, "parent"));
    }
}

static bool on_use(struct step *s)
{
    count(s, "uses", 1);
    mark_used(s);
    return add_push(s, true);
}

static bool on_deny(struct step *s)
{
    if (record_fields(s->record)->is_outsider) {
        json_auto_t *attempt = pick(s->fields, KEYS("time", "task", "peer_uid", "count"));

        return !s->in_period ||
               (json_object_update_new(attempt, place_of(s)) == 0 && list(s, "strangers", attempt));
    }
    count(s, "refusals", json_get_integer(s->fields, "count") ?: 1);
    return add_push(s, false);
}

static bool on_result(struct step *s)
{
    const struct short_text seq = seq_text(json_get_integer(s->fields, "use"));
    json_t *push = json_object_get(s->digest->pushes, seq.text);
    bool ok =
        !push || (json_object_update_new(push, pick(s->fields, KEYS("status", "error"))) == 0 &&
                  push_take_verdicts(json_object_get(push, "refs"), s->fields));

    json_object_del(s->digest->pushes, seq.text);
    return ok;
}

static bool on_approval_request(struct step *s)
{
    const char *id = json_get_string(s->fields, "approval");
    const char *scope =
        json_get_string(s->fields, "scope") ?: json_get_string(grant_of(s), "scope");
    AUTO(buf) request = {0};

    if (!id)
        return true;
    buf_add_request(&request, record_fields(s->record));
    json_auto_t *approval =
        pick(s->fields, KEYS("approval", "time", "task", "user", "kind", "reason"));
    return json_object_update_new(
               approval, json_pack("{s:s?, s:s, s:s}", "scope",
                                   scope ?: json_get_string(s->fields, "template"), "request",
                                   buf_text(&request), "answer", "pending")) == 0 &&
           json_object_update_new(approval, place_of(s)) == 0 && note_time(s, approval) &&
           put(s->digest->approvals, id, json_incref(approval));
}

static bool on_approval_answer(struct step *s)
{
    json_t *approval = member_of(s->digest->approvals, s, "approval");
    bool by_person =
        s->record->type == EVENT_APPROVAL_ALLOW || s->record->type == EVENT_APPROVAL_DENY;
    struct reader answer = s->record->event;

    if (!approval)
        return true;
    reader_skip(&answer, "approval.");
    bool ok = put(approval, "answer", json_bytes(answer)) &&
              put_member(approval, "answered_at", s->fields, "time") &&
              (!by_person || put_member(approval, "approver", s->fields, "user")) &&
              note_time(s, approval) && list_if_shown(s->digest, "approvals", approval, true);
    json_object_del(s->digest->approvals, json_get_string(s->fields, "approval"));
    return ok;
}

static bool on_credential(struct step *s)
{
    const char *name = json_get_string(s->fields, "credential"), *state = NULL;
    json_t *known = member_of(s->digest->usable, s, "credential");

    if (s->record->type == EVENT_CREDENTIAL_INTENT || json_get_bool(s->fields, "uncertain"))
        state = "may exist";
    else if (s->record->type == EVENT_CREDENTIAL_MINT)
        state = json_get_bool(s->fields, "revocable") ? "not revoked yet" : "cannot be revoked";
    else if (s->record->type == EVENT_CREDENTIAL_LINGER)
        state = "cannot be revoked";
    else if (json_get_string(s->fields, "usable_until"))
        state = "revoked, but may still work";
    if (!state || is_past(s->digest, json_get_string(s->fields, "usable_until"))) {
        json_object_del(s->digest->usable, name);
        return true;
    }
    if (!name || (s->after_period && !known))
        return true;
    json_auto_t *entry = pick(s->fields, KEYS("credential", "task", "secret", "usable_until"));
    return put(entry, "state", json_string(state)) &&
           put(s->digest->usable, name, json_incref(entry));
}

static const struct {
    const char *start; /* of the event's name; the first row that fits is taken */
    bool (*handle)(struct step *step);
} handlers[] = {
    {"use", on_use},
    {"result", on_result},
    {"issue", on_issue},
    {"deny", on_deny},
    {"revoke", on_lease_end},
    {"expire", on_lease_end},
    {"task.create", on_task_create},
    {"task.end", on_task_end},
    {"grant.add", on_grant_add},
    {"approval.request", on_approval_request},
    {"approval.", on_approval_answer},
    {"credential.", on_credential},
    {"broker.restore", on_restore},
};

bool digest_add(struct digest *digest, struct record *record, struct err *err)
{
    const char *until = digest->period.until;

    for (size_t i = 0; i < COUNT(handlers); i++) {
        struct reader event = record->event;

        if (!reader_skip(&event, handlers[i].start))
            continue;
        struct step step = {digest, record, record_json(record)};
        step.task = member_of(digest->tasks, &step, "task");
        step.in_period = audit_query_matches(&digest->period, record);
        step.after_period = until && memcmp(record->time.at, until, RECORD_TIME_LEN) > 0;
        return !step.fields || (note_time(&step, step.task) && handlers[i].handle(&step)) ||
               err_no_memory(err);
    }
    return true;
}

static bool list_all(struct digest *digest, const char *name, json_t *map)
{
    const char *id;
    json_t *item;

    json_object_foreach (map, id, item)
        if (map == digest->usable
                ? json_array_append(json_object_get(digest->lists, name), item) != 0
                : !list_if_shown(digest, name, item, false))
            return false;
    return json_object_clear(map) == 0;
}

bool digest_end_chain(struct digest *digest, struct err *err)
{
    json_object_clear(digest->pushes);
    return (list_all(digest, "tasks", digest->tasks) &&
            list_all(digest, "approvals", digest->approvals) &&
            list_all(digest, "usable", digest->usable)) ||
           err_no_memory(err);
}

json_t *digest_lists(const struct digest *digest)
{
    return digest->lists;
}

bool digest_new(const struct audit_query *period, struct digest **out, struct err *err)
{
    AUTO(digest) *digest = malloc(sizeof *digest);

    if (!digest)
        return err_no_memory(err);
    *digest = (struct digest){
        .period = {.since = period->since, .until = period->until},
        .now = time_format(clock_wall()),
        .lists = json_pack("{s:[], s:[], s:[], s:[], s:[]}", "tasks", "pushes", "approvals",
                           "usable", "strangers"),
        .tasks = json_object(),
        .approvals = json_object(),
        .usable = json_object(),
        .pushes = json_object(),
    };
    if (!digest->lists || !digest->tasks || !digest->approvals || !digest->usable ||
        !digest->pushes)
        return err_no_memory(err);
    *out = MOVE(digest);
    return true;
}

void digest_drop(struct digest **slot)
{
    if (!*slot)
        return;
    json_decref((*slot)->lists);
    json_decref((*slot)->tasks);
    json_decref((*slot)->approvals);
    json_decref((*slot)->usable);
    json_decref((*slot)->pushes);
    free(MOVE(*slot));
}
