#include "broker/cli/approval_view.h"

#include "base/json.h"
#include "base/text.h"
#include "broker/cli/print.h"

#include <string.h>

enum { VALUE_COLUMNS = 66 };

/* Breaks a long value itself, under a mark. If the terminal did, an agent could pad its text so
 * that the rest looked like a field of its own. */
static void show_field(const char *label, const char *value)
{
    AUTO(buf) safe = {0};
    uint32_t character;

    buf_add_printable(&safe, value ? value : "-");
    struct reader rest = reader_of(safe.data, safe.len);
    do {
        struct reader line = rest, after_space = {0};
        for (size_t columns = 0; columns < VALUE_COLUMNS && utf8_take(&rest, &character);) {
            columns += character < 0x1100 ? 1 : 2; /* wide characters start there */
            if (character == ' ')
                after_space = rest;
        }
        if (rest.left && after_space.at)
            rest = after_space;
        print_line("  %-9s %.*s", label, (int)(line.left - rest.left), line.at);
        label = "        |";
    } while (rest.left);
}

static bool is_zero_id(const char *id)
{
    return id && id[strspn(id, "0")] == '\0';
}

static void show_refs(const json_t *refs)
{
    const json_t *update;
    size_t index;

    json_array_foreach (refs, index, update) {
        const char *from = json_get_string(update, "old"), *to = json_get_string(update, "new");

        show_field("ref", json_get_string(update, "ref"));
        /* A server need not check the old id of a ref that it deletes. */
        show_field(is_zero_id(to) ? "  claimed" : "  from",
                   is_zero_id(from) && !is_zero_id(to) ? "nothing: it is new" : from);
        show_field("  to", is_zero_id(to) ? "nothing: it is DELETED" : to);
    }
}

static void show_text(const char *label, struct buf *text)
{
    show_field(label, buf_text(text));
    buf_truncate(text, 0);
}

static void show_action(const char *origin, const json_t *action)
{
    const char *query = json_get_string(action, "query");
    const json_t *item, *name;
    AUTO(buf) text = {0};
    size_t index, inner;

    buf_printf(&text, "%s %s%s", json_get_string(action, "method"), origin ? origin : "",
               json_get_string(action, "path"));
    if (query)
        buf_printf(&text, "?%s", query);
    json_array_foreach (json_object_get(action, "query_keys"), index, name)
        buf_printf(&text, "%c%s=...", index ? '&' : '?', json_string_value(name));
    show_text("request", &text);
    if (json_get_string(action, "destination"))
        show_field("to", json_get_string(action, "destination"));
    show_refs(json_object_get(action, "refs"));
    json_array_foreach (json_object_get(action, "operations"), index, item) {
        json_array_foreach (json_object_get(item, "fields"), inner, name)
            buf_printf(&text, "%s%s", inner ? ", " : "", json_string_value(name));
        show_text(json_get_string(item, "op"), &text);
    }
    json_array_foreach (json_object_get(action, "objects"), index, item) {
        buf_printf(&text, "s3://%s/%s", json_get_string(item, "bucket"),
                   json_get_string(item, "key"));
        show_text(json_get_string(item, "op"), &text);
    }
}

/* The agent's own words come first, so that they cannot push the facts off the screen. */
void approval_show(const json_t *approval)
{
    const char *name = json_get_string(approval, "task_name");
    const char *reason = json_get_string(approval, "reason");
    const json_t *action = json_object_get(approval, "action");
    const json_t *rules = json_object_get(approval, "allow");
    bool once = text_equal(json_get_string(approval, "kind"), "use");
    AUTO(buf) text = {0};

    print_line("Approval %s expires %s", json_get_string(approval, "id"),
               time_from_now(json_get_string(approval, "expires_at")).text);
    if (reason) {
        buf_printf(&text, "the agent says: \"%s\"", reason);
        show_text("reason", &text);
    }
    buf_printf(&text, "%s%s%s%s, started by %s", json_get_string(approval, "task"),
               name ? " (" : "", name ? name : "", name ? ")" : "",
               json_get_string(approval, "user"));
    show_text("task", &text);
    show_field("grant", json_get_string(approval, "scope"));
    show_field("wants to", json_get_string(approval, "summary"));
    if (json_is_object(action))
        show_action(json_get_string(approval, "origin"), action);
    show_field("covers", once ? "this one request" : "the whole grant, until the task ends");
    for (size_t i = 0; !once && i < json_array_size(rules); i++)
        show_field("allows", json_string_value(json_array_get(rules, i)));
}
