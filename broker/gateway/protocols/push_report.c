#include "broker/gateway/protocols/push_report.h"

#include "broker/gateway/protocols/pktline.h"
#include "broker/wire/channel.h"

#include <sys/param.h>

void push_report_drop(struct push_report *report)
{
    buf_drop(&report->packets);
    buf_drop(&report->band);
    json_decref(report->answers);
}

static json_t *reason_of(struct push_report *report, const struct mask *mask, struct reader words)
{
    AUTO(buf) masked = {0};

    if (report->reason_count++ >= PUSH_REASONS_MAX)
        return json_string("");
    buf_add(&masked, words.at, words.left);
    mask_apply(mask, masked.data, masked.len);
    return json_bytes(reader_of(masked.data, MIN(masked.len, PUSH_REASON_MAX)));
}

/* "ok REF" or "ng REF REASON". The other lines say nothing that these do not. */
static void read_line(struct push_report *report, const struct mask *mask, struct reader line)
{
    bool accepted = reader_skip(&line, "ok ");
    struct reader ref;

    reader_chop(&line, "\n");
    if ((!accepted && !reader_skip(&line, "ng ")) || !reader_field(&line, ' ', &ref) ||
        ref.left > REF_NAME_MAX)
        return;
    /* A hook may answer one command several times, but a server must not fill the memory. */
    if (report->answer_count++ > 2 * json_array_size(report->commands)) {
        report->unreadable = true;
        return;
    }
    json_auto_t *name = json_bytes(ref);
    const char *key = json_string_value(name);
    if (!report->answers)
        report->answers = json_object();
    if (!json_object_get(report->answers, key))
        (void)json_object_set_new(report->answers, key, json_array());
    report->unreadable |=
        json_array_append_new(json_object_get(report->answers, key),
                              accepted ? json_null() : reason_of(report, mask, line)) != 0;
}

typedef void packet_reader(struct push_report *report, const struct mask *mask,
                           struct reader payload);

static void read_packets(struct push_report *report, const struct mask *mask, struct buf *pending,
                         struct reader more, packet_reader *read)
{
    buf_add(pending, more.at, more.left);
    struct reader in = reader_of(pending->data, pending->len), payload;
    enum parse_state reading = READ_MORE;
    struct err ignored;

    while (!report->unreadable && (reading = pktline_take(&in, &payload, &ignored)) == READ_DONE)
        read(report, mask, payload);
    report->unreadable |= reading == READ_FAILED || pending->failed;
    buf_consume(pending, pending->len - in.left);
}

/* With side bands the report is a second stream of packets, cut anywhere, inside band 1. What hooks
 * print is in band 2, where it starts like no line of a report. */
static void read_outer(struct push_report *report, const struct mask *mask, struct reader payload)
{
    if (reader_skip(&payload, "\1"))
        read_packets(report, mask, &report->band, payload, read_line);
    else
        read_line(report, mask, payload);
}

void push_report_feed(struct push_report *report, const struct mask *mask, struct reader bytes)
{
    if (report->commands && !report->unreadable)
        read_packets(report, mask, &report->packets, bytes, read_outer);
}

/* A new reference. A ref that a push names twice gets its answers in turn. */
static json_t *take_answer(struct push_report *report, const json_t *command)
{
    json_t *answers = json_object_get(report->answers, json_get_string(command, "ref"));
    json_t *answer = json_incref(json_array_get(answers, 0));

    (void)json_array_remove(answers, 0);
    return answer;
}

json_t *push_report_finish(struct push_report *report, unsigned status)
{
    if (!report->commands)
        return NULL;
    json_auto_t *reasons = json_array();
    AUTO(buf) verdicts = {0};

    for (size_t i = 0; i < json_array_size(report->commands); i++) {
        /* After a server's own error, the push may have been applied or not. */
        json_auto_t *answer = status / 100 == 2
                                  ? take_answer(report, json_array_get(report->commands, i))
                              : status / 100 == 4 ? json_sprintf("HTTP status %u", status)
                                                  : NULL;
        bool declined = json_is_string(answer);

        buf_add_char(&verdicts, (char)(declined ? REF_DECLINED
                                       : answer ? REF_ACCEPTED
                                                : REF_UNKNOWN));
        if (declined && json_array_size(reasons) < PUSH_REASONS_MAX)
            (void)json_array_append(reasons, answer);
    }
    return json_pack("{s:s, s:O}", "verdicts", buf_text(&verdicts), "reasons", reasons);
}
