#define ERR_DEFINITIONS
#include "base/err.h"

#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define ERR_ROW(symbol, name, status) {name, status},
static const struct {
    const char *name;
    unsigned status;
} codes[] = {ERR_CODES(ERR_ROW)};

bool err_set(struct err *err, enum err_code code, const char *hint, const char *fmt, ...)
{
    struct err next = {.code = code};
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(next.message, sizeof next.message, fmt, args);
    va_end(args);
    (void)snprintf(next.hint, sizeof next.hint, "%s", hint);
    *err = next;
    return false;
}

static const char *errno_hint(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
        return "check the path";
    case EACCES:
    case EPERM:
    case EROFS:
        return "check the owner and the permissions";
    case ENOSPC:
    case EDQUOT:
        return "free some disk space";
    case EMFILE:
    case ENFILE:
        return "raise the limit on open files";
    default:
        return "fix the cause, then try again";
    }
}

bool err_errno(struct err *err, const char *fmt, ...)
{
    int number = errno;
    char what[sizeof err->message], cause[128];
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(what, sizeof what, fmt, args);
    va_end(args);
    err_set(err, number == ENOENT ? ERR_NOT_FOUND : ERR_INTERNAL, errno_hint(number), "%s: %s",
            what, strerror_r(number, cause, sizeof cause));
    errno = number;
    return false;
}

bool err_hint(struct err *err, const char *fmt, ...)
{
    char hint[sizeof err->hint] = "";
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(hint, sizeof hint, fmt, args);
    va_end(args);
    memcpy(err->hint, hint, sizeof hint);
    return false;
}

bool err_prefix(struct err *err, const char *fmt, ...)
{
    char place[sizeof err->message];
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(place, sizeof place, fmt, args);
    va_end(args);
    return err_set(err, err->code, err->hint, "%s: %s", place, err->message);
}

const char *err_name(enum err_code code)
{
    return codes[code].name;
}

unsigned err_status(enum err_code code)
{
    return codes[code].status;
}

json_t *err_to_problem(const struct err *err)
{
    const char *name = err_name(err->code);

    return json_pack("{s:s+, s:s, s:i, s:o, s:s, s:o}", "type", "urn:chit:error:", name, "title",
                     name, "status", (int)err_status(err->code), "detail", json_text(err->message),
                     "code", name, "hint", json_text(err->hint));
}

bool err_from_problem(struct err *err, const json_t *problem)
{
    const char *detail = json_get_string(problem, "detail");
    AUTO(buf) message = {0};
    AUTO(buf) hint = {0};
    enum err_code code = ERR_INTERNAL;

    for (size_t i = 0; i < COUNT(codes); i++)
        if (text_equal(codes[i].name, json_get_string(problem, "code")))
            code = (enum err_code)i;
    buf_add_json_bytes(&message, json_object_get(problem, "detail"));
    buf_add_json_bytes(&hint, json_object_get(problem, "hint"));
    return err_set(err, code, buf_text(&hint), "%s",
                   detail ? buf_text(&message) : "the broker gave no reason");
}

int err_report(const struct err *err)
{
    AUTO(buf) out = {0};

    buf_printf(&out, "%s: ", program_invocation_short_name);
    buf_add_printable(&out, err->message);
    if (err->hint[0]) {
        buf_add_text(&out, "\n  hint: ");
        buf_add_printable(&out, err->hint);
    }
    (void)fprintf(stderr, "%s\n", buf_text(&out));
    return err->code == ERR_USAGE ? 2 : 1;
}
