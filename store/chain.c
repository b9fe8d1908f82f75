/* Writing the audit chain. */
#include "base/clock.h"
#include "base/text.h"
#include "store/internal.h"

enum { USUAL_RECORD_SIZE = 768 };

/* An `issue` record is found by its seq, which spares the hot path one index. */
static struct value lease_column(const json_t *record, int64_t seq)
{
    const char *id = json_get_string(record, "lease");
    struct reader in = reader_of_text(id ? id : "");
    uint64_t number = 0;

    if (reader_skip(&in, "l-") && reader_number(&in, 10, INT64_MAX, &number) && !in.left &&
        (int64_t)number != seq)
        return db_integer((int64_t)number);
    return (struct value){.type = SQLITE_NULL};
}

static bool check_fields(const json_t *fields, struct err *err)
{
    static const char *const reserved[] = {"v", "seq", "prev", "time"};

    if (!fields)
        return err_no_memory(err);
    bool valid = json_get_string(fields, "event") != NULL;
    for (size_t i = 0; i < COUNT(reserved); i++)
        valid = valid && !json_object_get(fields, reserved[i]);
    return valid || err_set(err, ERR_INTERNAL, "report this as a bug",
                            "a record lacks its event, or repeats a field of the chain");
}

static bool is_ascii(const struct buf *text)
{
    uint8_t marks = 0;

    for (size_t i = 0; i < text->len; i++)
        marks |= (uint8_t)text->data[i] | (uint8_t)(text->data[i] + 1);
    return !(marks & 0x80);
}

/* Records are printable ASCII, so that an agent's text in an export can neither steer a terminal
 * nor suffer from a code page. Outside strings, JSON has no other characters. */
static void escape_to_ascii(struct buf *line)
{
    struct reader in = reader_of(line->data, line->len);
    struct buf ascii = {.failed = line->failed};
    uint32_t c;

    while (utf8_take(&in, &c)) {
        if (c < 0x7F)
            buf_add_char(&ascii, (char)c);
        else if (c < 0x10000)
            buf_printf(&ascii, "\\u%04X", c);
        else
            buf_printf(&ascii, "\\u%04X\\u%04X", 0xD800 + ((c - 0x10000) >> 10),
                       0xDC00 + (c & 0x3FF));
    }
    ascii.failed |= in.left > 0;
    buf_drop(line);
    *line = ascii;
}

static bool append(struct store *store, const char *time, const json_t *fields, struct buf *line,
                   struct err *err)
{
    struct state *head = &store->state;

    if (!check_fields(fields, err))
        return false;
    (void)buf_reserve(line, USUAL_RECORD_SIZE);
    buf_printf(line, "{\"v\":1,\"seq\":%lld,\"prev\":\"", (long long)head->seq + 1);
    buf_add_hex(line, head->hash, sizeof head->hash);
    buf_add_text(line, "\",\"time\":\"");
    buf_add_text(line, time);
    buf_add_char(line, '"');
    size_t brace = line->len;
    buf_add_json(line, fields);
    if (!is_ascii(line))
        escape_to_ascii(line);
    if (line->failed || !line->data)
        return err_no_memory(err);
    line->data[brace] = ',';
    if (line->len > AUDIT_RECORD_MAX)
        return err_set(err, ERR_TOO_LARGE, "split the request",
                       "its record would be longer than %d bytes", AUDIT_RECORD_MAX);
    if (!db_write(store, "INSERT INTO audit VALUES (?, ?, ?, ?)",
                  VALUES(db_integer(head->seq + 1), db_text(line->data),
                         db_text(json_get_string(fields, "task")),
                         lease_column(fields, head->seq + 1)),
                  err))
        return false;
    head->seq++;
    head->is_signed = false;
    (void)crypto_hash_sha256(head->hash, (const uint8_t *)line->data, line->len);
    return true;
}

bool audit_append(struct store *store, const json_t *fields, struct err *err)
{
    AUTO(buf) line = {0};

    return append(store, time_format(clock_wall()).text, fields, &line, err);
}

int64_t audit_last_seq(const struct store *store)
{
    return store->state.seq;
}

bool audit_unsigned(const struct store *store)
{
    return !store->state.is_signed;
}

static bool read_newest(struct store *store, int64_t *seq, struct buf *line, struct err *err)
{
    AUTO(query) row = {0};

    if (!db_query(store, "SELECT seq, record FROM audit ORDER BY seq DESC LIMIT 1", NULL, &row,
                  err))
        return false;
    if (db_next(&row, err)) {
        struct reader record = db_column(&row, 1);
        *seq = db_column_integer(&row, 0);
        buf_add(line, record.at, record.left);
    }
    return !row.failed && buf_check(line, err);
}

static bool append_checkpoint(struct store *store, struct buf *line, struct err *err)
{
    struct state *head = &store->state;
    struct short_text time = time_format(clock_wall());
    json_auto_t *key = store_public_key(store);
    AUTO(buf) message = {0};

    buf_printf(&message, "chit-checkpoint-v1\n%s\n%lld\n", head->broker, (long long)head->seq + 1);
    buf_add_hex(&message, head->hash, sizeof head->hash);
    buf_printf(&message, "\n%s\n", time.text);
    json_auto_t *fields =
        json_pack("{s:s, s:s, s:s, s:o}", "event", "checkpoint", "broker", head->broker, "key_id",
                  json_get_string(key, "key_id"), "signature", keys_sign(store->keys, &message));
    if (!append(store, time.text, fields, line, err))
        return false;
    head->is_signed = true;
    return true;
}

bool audit_checkpoint(struct store *store, struct buf *record, struct err *err)
{
    AUTO(buf) line = {0};
    int64_t seq = 0;

    if (!(store->state.is_signed ? read_newest(store, &seq, &line, err)
                                 : append_checkpoint(store, &line, err)))
        return false;
    if (!record)
        return true;
    buf_add(record, line.data, line.len);
    return buf_check(record, err);
}

bool chain_load_head(struct store *store, struct err *err)
{
    struct state *head = &store->state;
    AUTO(buf) line = {0};

    if (!read_newest(store, &head->seq, &line, err))
        return false;
    (void)crypto_hash_sha256(head->hash, (const uint8_t *)buf_text(&line), line.len);
    json_auto_t *record = json_loadb(buf_text(&line), line.len, JSON_REJECT_DUPLICATES, NULL);
    head->is_signed = text_equal(json_get_string(record, "event"), "checkpoint");
    return true;
}
