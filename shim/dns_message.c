#include "shim/dns_message.h"

#include <arpa/nameser.h>
#include <ctype.h>

#define LABEL_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

/* In the header's second word. */
enum {
    FLAG_REPLY = 0x8000,
    OPCODE_MASK = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
};

/* An address never changes, but each look-up is a chance to open the port of a later grant. */
enum { ANSWER_TTL_SECONDS = 1 };

struct dns_question {
    struct reader wire; /* as it came, since some clients check the case of the letters */
    struct buf name;
    bool is_host, wants_address;
};

static void dns_question_drop(struct dns_question *question)
{
    buf_drop(&question->name);
}

static bool read_name(struct reader *in, struct dns_question *out)
{
    const size_t before = in->left;
    struct reader label;
    uint8_t len;

    out->is_host = reader_peek(in) > 0;
    while (reader_byte(in, &len) && before - in->left <= NS_MAXCDNAME) {
        if (len == 0)
            return true;
        /* A question has nothing before it that a compressed name could point to. */
        if (len > NS_MAXLABEL || !reader_take(in, len, &label))
            return false;
        buf_add_text(&out->name, out->name.len ? "." : "");
        for (size_t i = 0; i < label.left; i++)
            buf_add_char(&out->name, (char)tolower(label.at[i]));
        out->is_host &= reader_span(&label, LABEL_BYTES).left == len;
    }
    return false;
}

static bool read_question(struct reader in, struct dns_question *out)
{
    const struct reader start = in;
    uint32_t type_and_class;

    if (!read_name(&in, out) || !reader_u32(&in, &type_and_class))
        return false;
    out->wire = reader_of(start.at, start.left - in.left);
    out->wants_address =
        type_and_class == (ns_t_a << 16 | ns_c_in) || type_and_class == (ns_t_any << 16 | ns_c_in);
    return true;
}

static void add_u16(struct buf *out, uint32_t value)
{
    buf_add(out, (uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, 2);
}

static void add_u32(struct buf *out, uint32_t value)
{
    add_u16(out, value >> 16);
    add_u16(out, value);
}

static void add_address(struct buf *out, uint32_t address)
{
    add_u16(out, NS_CMPRSFLGS << 8 | NS_HFIXEDSZ); /* points to the question's name */
    add_u16(out, ns_t_a);
    add_u16(out, ns_c_in);
    add_u32(out, ANSWER_TTL_SECONDS);
    add_u16(out, NS_INADDRSZ);
    add_u32(out, address);
}

/* AAAA, HTTPS and the rest get an empty answer. "No such name" would void the A record too. */
bool dns_answer(struct reader query, dns_lookup_fn *lookup, struct buf *reply)
{
    AUTO(dns_question) question = {0};
    uint32_t head, counts, address = 0, code = ns_r_noerror;

    if (!reader_u32(&query, &head) || !reader_u32(&query, &counts) ||
        !reader_take(&query, sizeof counts, NULL) || (head & FLAG_REPLY))
        return false;
    if (head & OPCODE_MASK)
        code = ns_r_notimpl;
    else if (counts >> 16 != 1 || !read_question(query, &question))
        code = ns_r_formerr;
    else if (!question.is_host)
        code = ns_r_nxdomain;
    else if (question.wants_address && !(address = lookup(question.name.data)))
        code = ns_r_servfail;
    add_u16(reply, head >> 16);
    add_u16(reply, (head & (OPCODE_MASK | FLAG_RECURSION_DESIRED)) | FLAG_REPLY |
                       FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | code);
    add_u16(reply, question.wire.left > 0);
    add_u16(reply, address != 0);
    add_u32(reply, 0);
    if (question.wire.left)
        buf_add(reply, question.wire.at, question.wire.left);
    if (address)
        add_address(reply, address);
    return true;
}
