#include "broker/audit/escape.h"

#include "base/text.h"

static bool starts_formula(uint32_t c)
{
    /* Some spreadsheets read the full-width forms too. */
    return c == '=' || c == '+' || c == '-' || c == '@' || c == 0xFF1D || c == 0xFF0B ||
           c == 0xFF0D || c == 0xFF20;
}

void buf_add_csv(struct buf *out, const char *text)
{
    AUTO(buf) plain = {0};
    bool at_start = true;
    uint32_t c;

    buf_add_printable(&plain, text);
    const char *quote = strpbrk(buf_text(&plain), ",;\"") ? "\"" : "";
    buf_add_text(out, quote);
    for (struct reader in = buf_reader(&plain); utf8_take(&in, &c);) {
        if (at_start && starts_formula(c))
            buf_add_char(out, '\'');
        if (c == '"')
            buf_add_char(out, '"');
        buf_add_utf8(out, c);
        /* Where the list separator is ";", a spreadsheet starts a cell there despite our quotes. */
        at_start = c == ';' || (at_start && (c == ' ' || c == '"'));
    }
    buf_add_text(out, quote);
}

void buf_add_html(struct buf *out, const char *text)
{
    AUTO(buf) plain = {0};

    buf_add_printable(&plain, text);
    for (const char *c = buf_text(&plain); *c; c++) {
        if (strchr("<>&\"'", *c))
            buf_printf(out, "&#%d;", *c);
        else
            buf_add_char(out, *c);
    }
}

static bool is_plain(uint8_t byte, bool in_html)
{
    return byte >= ' ' && byte <= '~' && !(in_html && (byte == '<' || byte == '>' || byte == '&'));
}

void buf_add_ascii_json(struct buf *out, struct reader json, bool in_html)
{
    for (;;) {
        size_t run = 0;
        struct reader plain;
        uint32_t c;
        uint8_t byte;

        while (run < json.left && is_plain(json.at[run], in_html))
            run++;
        if (reader_take(&json, run, &plain))
            buf_add(out, plain.at, plain.left);
        if (!json.left)
            return;
        if (!utf8_take(&json, &c))
            c = reader_byte(&json, &byte) ? RAW_BYTE_BASE + byte : 0;
        if (c > 0xFFFF)
            buf_printf(out, "\\u%04X\\u%04X", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
        else
            buf_printf(out, "\\u%04X", c);
    }
}
