/* Runs the verifier over a source, and puts its finding into words. */
#include "broker/audit/verify.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define COMPARE_HINT "keep this copy as evidence, and compare it with a backup or the fleet's log"

static const struct {
    const char *name, *words, *hint;
} damages[] = {
    [DAMAGE_EDITED] = {"edited", "edited", COMPARE_HINT},
    [DAMAGE_REMOVED] = {"removed", "removed",
                        "if records were archived, name each archive too; otherwise " COMPARE_HINT},
    [DAMAGE_INSERTED] = {"inserted", "inserted", COMPARE_HINT},
    [DAMAGE_REORDERED] = {"reordered", "reordered", COMPARE_HINT},
    [DAMAGE_RECOMPUTED] = {"recomputed", "recomputed chain", COMPARE_HINT},
    [DAMAGE_FOREIGN_KEY] = {"foreign_key", "foreign key",
                            "check that the pinned key is this broker's; if so, " COMPARE_HINT},
    [DAMAGE_UNSIGNED_TAIL] = {"unsigned_tail", "unsigned tail",
                              "export again while the broker runs, which signs the log first"},
    [DAMAGE_FORGED_TAIL] = {"unsigned_tail", "unsigned tail", COMPARE_HINT},
    [DAMAGE_CUT] = {"cut", "cut tail",
                    "if this copy is older than the checkpoint, get a new one; "
                    "otherwise " COMPARE_HINT},
    [DAMAGE_ROLLED_BACK] = {"rolled_back", "rolled back", COMPARE_HINT},
    [DAMAGE_INDEX] = {"index", "index or derived column",
                      "the chain is whole: ask your questions of an export, which has no index"},
    [DAMAGE_ROWS] = {"rows", "rows",
                     "the chain is whole: keep the file as evidence, then use `chit restore FILE "
                     "--force` or `chit salvage`"},
};

bool finding_check(const struct finding *finding, struct err *err)
{
    if (!finding->damage)
        return true;
    err_set(err, ERR_DAMAGED, damages[finding->damage].hint, "%s: %s",
            damages[finding->damage].words, finding->detail);
    return finding->seq ? err_prefix(err, "record %" PRId64, finding->seq) : false;
}

static bool has_open_tail(const struct finding *f)
{
    return f->signed_through < f->last && !f->has_signed_head;
}

bool finding_fail(struct finding *finding, enum damage damage, int64_t seq, const char *fmt, ...)
{
    va_list args;

    finding->damage = damage;
    finding->seq = seq;
    va_start(args, fmt);
    (void)vsnprintf(finding->detail, sizeof finding->detail, fmt, args);
    va_end(args);
    return false;
}

bool finding_is_partial(const struct finding *f)
{
    return !f->damage && (f->first > 1 || f->skipped || has_open_tail(f));
}

static json_t *range_of(int64_t first, int64_t through, const char *reason)
{
    return json_pack("{s:I, s:I, s:[], s:s}", "first", (json_int_t)first, "through",
                     (json_int_t)through, "files", "reason", reason);
}

/* The records that a pass says nothing of, in the form of a source's gaps. */
static json_t *unchecked(const struct finding *f)
{
    json_t *list = json_array(), *gap;
    size_t i;

    if (f->damage)
        return list;
    json_array_foreach (f->gaps, i, gap)
        if (i < f->gaps_passed && !json_get_bool(gap, "damaged"))
            json_array_append(list, gap);
    if (!f->gaps && f->first > 1)
        json_array_append_new(list, range_of(1, f->first - 1, "no file that was named holds them"));
    if (has_open_tail(f))
        json_array_append_new(list, range_of(f->signed_through + 1, f->last, "not signed yet"));
    return list;
}

/* What a pass does not prove. */
static json_t *notes(const struct finding *f, const json_t *ranges)
{
    json_t *list = json_array(), *range;
    size_t i;

    if (f->damage)
        return list;
    if (!f->pinned)
        json_array_append_new(list,
                              json_string("no key was pinned, so the log was checked against "
                                          "the key that it names itself; pin one with --key"));
    if (f->is_store && !f->has_signed_head)
        json_array_append_new(
            list, json_string("the vault and the leases were not checked, since the chain is that "
                              "of a store of format 1; the broker's next start upgrades it"));
    json_array_foreach (ranges, i, range)
        if (json_get_integer(range, "through") < f->last)
            json_array_append_new(
                list,
                json_sprintf("records %" PRId64 " to %" PRId64 " are archived and were not "
                             "checked (%s); name their files with --archive",
                             json_get_integer(range, "first"), json_get_integer(range, "through"),
                             json_get_string(range, "reason")));
    if (f->signed_through < f->last)
        json_array_append_new(
            list,
            json_sprintf("records %" PRId64 " to %" PRId64 " are not signed yet%s",
                         f->signed_through + 1, f->last,
                         f->has_signed_head ? " by a checkpoint, but by the store's head" : ""));
    return list;
}

static int64_t records_read(const struct finding *f)
{
    return f->first ? f->last - f->first + 1 - f->skipped : 0;
}

static void add_summary(struct buf *out, const struct finding *f, const json_t *ranges)
{
    struct err err;
    json_t *range;
    size_t i;

    if (!finding_check(f, &err)) {
        buf_add_text(out, err.message);
        return;
    }
    json_array_foreach (ranges, i, range)
        buf_printf(out, "%s%" PRId64 " to %" PRId64,
                   i ? ", " : "only a part of the log is verified, without records ",
                   json_get_integer(range, "first"), json_get_integer(range, "through"));
    buf_printf(
        out, "%s%" PRId64 " records of broker %s, signed through record %" PRId64 " by %skey %s%s",
        out->len ? ": " : "", records_read(f), f->broker, f->signed_through,
        f->pinned ? "trusted " : "", f->key_id, f->kept ? "; it holds what was kept" : "");
}

json_t *finding_to_json(const struct finding *f)
{
    const char *verdict = f->damage ? "failed" : finding_is_partial(f) ? "partial" : "ok";
    json_auto_t *ranges = unchecked(f);
    AUTO(buf) summary = {0};

    add_summary(&summary, f, ranges);
    json_t *out = json_pack("{s:b, s:s, s:o, s:o, s:o, s:I, s:I, s:I, s:I, s:b, s:I, s:O, s:o}",
                            "ok", !f->damage, "verdict", verdict, "summary",
                            json_text(buf_text(&summary)), "broker", json_text(f->broker), "key_id",
                            json_text(f->key_id), "records", (json_int_t)records_read(f), "first",
                            (json_int_t)f->first, "last", (json_int_t)f->last, "signed_through",
                            (json_int_t)f->signed_through, "pinned", f->pinned, "kept_checkpoints",
                            (json_int_t)f->kept, "unchecked", ranges, "notes", notes(f, ranges));
    if (f->damage &&
        json_object_update_new(out, json_pack("{s:s, s:I}", "damage", damages[f->damage].name,
                                              "seq", (json_int_t)f->seq)) != 0)
        json_decref(MOVE(out));
    return out;
}

struct pass {
    struct verifier *verifier;
    record_visit *visit;
    void *context;
    bool hurried;
    const json_t *head; /* of a store, from before the reading; otherwise NULL */
};

static bool feed(void *context, struct record *record, struct err *err)
{
    struct pass *pass = context;

    verifier_add(pass->verifier, record);
    return !pass->visit || pass->visit(pass->context, record, err);
}

/* Checks what reading the chain does not show. */
static bool check_beside(struct source *source, const char *broker, struct finding *finding,
                         struct err *err)
{
    int64_t seq = 0;

    if (!source_check_derived(source, broker, &seq, err))
        finding->damage = DAMAGE_INDEX;
    else if (!source_check_overlap(source, &seq, err))
        finding->damage = DAMAGE_EDITED;
    else if (finding->has_signed_head && !source_check_store(source, CHECK_ROWS, err))
        finding->damage = DAMAGE_ROWS;
    else if (!source_check_store(source, CHECK_NEWEST, err))
        finding->damage = DAMAGE_ROLLED_BACK;
    else
        return true;
    finding->seq = finding->damage == DAMAGE_INDEX || finding->damage == DAMAGE_EDITED ? seq : 0;
    (void)snprintf(finding->detail, sizeof finding->detail, "%.300s", err->message);
    return err->code == ERR_DAMAGED;
}

static bool run_pass(struct source *source, struct trust *trust, struct pass pass,
                     struct finding *out, struct err *err)
{
    const struct audit_query chain = {
        .broker = trust->only_broker, .through = json_get_integer(pass.head, "last"), .raw = true};
    AUTO(verifier) *verifier = NULL;

    if (!verifier_new(trust, &verifier, err))
        return false;
    pass.verifier = verifier;
    if (pass.hurried)
        verifier_hurry(verifier);
    if (source->lacks_only_gaps)
        verifier_expect_gaps(verifier, source->gaps);
    verifier_expect_head(verifier, pass.head);
    if (!source_read(source, &chain, feed, &pass, err))
        return false;
    *out = verifier_finish(verifier, source->is_export);
    return true;
}

/* What the verifier cannot know of the damage that it found. */
static void add_circumstances(const struct source *source, struct finding *finding)
{
    const char *archive = finding->damage ? source_archive_of(source, finding->seq) : NULL;
    const json_t *gap = json_array_get(source->gaps, 0);
    AUTO(buf) more = {0};

    if (finding->damage == DAMAGE_FOREIGN_KEY && gap)
        buf_printf(&more,
                   "; if the key was rotated, name the absent archive (%s) with --archive, "
                   "or pin each key",
                   json_get_string(gap, "reason"));
    else if (archive)
        buf_printf(&more, "; it was read from %s", archive);
    if (finding->damage == DAMAGE_EDITED && source->from_windows)
        buf_add_text(&more, " (the file has a BOM or CRLF, which alone do no harm; a Windows "
                            "program may have changed more)");
    size_t len = strlen(finding->detail);
    (void)snprintf(finding->detail + len, sizeof finding->detail - len, "%s", buf_text(&more));
}

bool audit_verify(struct source *source, const char *broker, struct trust *trust,
                  record_visit *visit, void *context, struct finding *out, struct err *err)
{
    struct finding finding, exact = {0};
    json_auto_t *heads = NULL;

    trust->only_broker = broker;
    if (!source->is_export && !source->is_fleet && !source_heads(source, &heads, err))
        return false;
    const json_t *head = json_array_get(heads, 0);
    if (!run_pass(source, trust, (struct pass){NULL, visit, context, true, head}, &finding, err))
        return false;
    /* Only every signature shows where damage begins. The first reading's failure stands. */
    if (finding.damage && !run_pass(source, trust, (struct pass){.head = head}, &exact, err))
        return false;
    if (finding.damage == DAMAGE_REMOVED && !source_check_unmoved(source, err))
        return false;
    if (exact.damage)
        finding = exact;
    add_circumstances(source, &finding);
    if (!finding.damage && broker && !text_equal(broker, finding.broker)) {
        (void)snprintf(finding.detail, sizeof finding.detail,
                       "these are the records of broker %s, filed under %.64s", finding.broker,
                       broker);
        finding.damage = DAMAGE_INDEX;
    }
    if (!finding.damage && !check_beside(source, broker, &finding, err))
        return false;
    *out = finding;
    return true;
}

bool audit_verify_database(const char *path, struct err *err)
{
    AUTO(source) *source = NULL;
    struct finding finding;

    return source_open_local(NULL, path, &source, err) &&
           audit_verify(source, NULL, &(struct trust){0}, NULL, NULL, &finding, err) &&
           finding_check(&finding, err);
}

bool audit_verify_records(const char *path, struct err *err)
{
    AUTO(source) *source = NULL;
    struct finding finding;

    return source_open_local(NULL, path, &source, err) &&
           run_pass(source, &(struct trust){0}, (struct pass){.hurried = true}, &finding, err) &&
           finding_check(&finding, err);
}
