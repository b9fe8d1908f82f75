/* Runs the verifier over a source, and puts its finding into words. */
#include "broker/audit/verify.h"

#include "base/text.h"

#include <inttypes.h>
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
    [DAMAGE_CUT] = {"cut", "cut tail",
                    "if this copy is older than the checkpoint, get a new one; "
                    "otherwise " COMPARE_HINT},
    [DAMAGE_ROLLED_BACK] = {"rolled_back", "rolled back", COMPARE_HINT},
    [DAMAGE_INDEX] = {"index", "index or derived column",
                      "the chain is whole: ask your questions of an export, which has no index"},
};

bool finding_check(const struct finding *finding, struct err *err)
{
    if (!finding->damage)
        return true;
    err_set(err, ERR_DAMAGED, damages[finding->damage].hint, "%s: %s",
            damages[finding->damage].words, finding->detail);
    return finding->seq ? err_prefix(err, "record %" PRId64, finding->seq) : false;
}

/* What a pass does not prove. */
static json_t *notes(const struct finding *f)
{
    json_t *list = json_array();

    if (f->damage)
        return list;
    if (!f->pinned)
        json_array_append_new(list,
                              json_string("no key was pinned, so the log was checked against "
                                          "the key that it names itself; pin one with --key"));
    if (f->first > 1)
        json_array_append_new(list, json_sprintf("records 1 to %" PRId64 " are archived and were "
                                                 "not checked; name their files with --archive",
                                                 f->first - 1));
    if (f->signed_through < f->last)
        json_array_append_new(list,
                              json_sprintf("records %" PRId64 " to %" PRId64 " are not signed yet",
                                           f->signed_through + 1, f->last));
    return list;
}

json_t *finding_to_json(const struct finding *f)
{
    int64_t records = f->first ? f->last - f->first + 1 : 0;
    AUTO(buf) summary = {0};
    struct err err;

    if (finding_check(f, &err))
        buf_printf(&summary,
                   "%" PRId64 " records of broker %s, signed through record %" PRId64
                   " by %skey %s%s",
                   records, f->broker, f->signed_through, f->pinned ? "trusted " : "", f->key_id,
                   f->kept ? "; it holds what was kept" : "");
    else
        buf_add_text(&summary, err.message);
    json_t *out = json_pack(
        "{s:b, s:o, s:o, s:o, s:I, s:I, s:I, s:I, s:b, s:I, s:o}", "ok", !f->damage, "summary",
        json_text(buf_text(&summary)), "broker", json_text(f->broker), "key_id",
        json_text(f->key_id), "records", (json_int_t)records, "first", (json_int_t)f->first, "last",
        (json_int_t)f->last, "signed_through", (json_int_t)f->signed_through, "pinned", f->pinned,
        "kept_checkpoints", (json_int_t)f->kept, "notes", notes(f));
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
    else
        return true;
    finding->seq = seq;
    (void)snprintf(finding->detail, sizeof finding->detail, "%.300s", err->message);
    return err->code == ERR_DAMAGED;
}

static bool run_pass(struct source *source, struct trust *trust, struct pass pass,
                     struct finding *out, struct err *err)
{
    const struct filter chain = {.broker = trust->only_broker, .raw = true};
    AUTO(verifier) *verifier = NULL;

    if (!verifier_new(trust, &verifier, err))
        return false;
    pass.verifier = verifier;
    if (pass.hurried)
        verifier_hurry(verifier);
    if (!source_read(source, &chain, feed, &pass, err))
        return false;
    *out = verifier_finish(verifier, source->is_export);
    return true;
}

bool audit_verify(struct source *source, const char *broker, struct trust *trust,
                  record_visit *visit, void *context, struct finding *out, struct err *err)
{
    struct finding finding, exact = {0};

    trust->only_broker = broker;
    if (!run_pass(source, trust, (struct pass){NULL, visit, context, true}, &finding, err))
        return false;
    /* Only every signature shows where damage begins. The first reading's failure stands. */
    if (finding.damage && !run_pass(source, trust, (struct pass){0}, &exact, err))
        return false;
    if (exact.damage)
        finding = exact;
    size_t len = strlen(finding.detail);
    if (finding.damage == DAMAGE_EDITED && source->from_windows)
        (void)snprintf(finding.detail + len, sizeof finding.detail - len, "%s",
                       " (the file has a BOM or CRLF, which alone do no harm; a Windows program "
                       "may have changed more)");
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
