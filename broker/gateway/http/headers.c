#include "broker/gateway/http/headers.h"

#include <ctype.h>
#include <strings.h>

/* Most names differ in their first letter, and every request compares hundreds of them. */
static bool same_name(const char *a, const char *b)
{
    return (a[0] | 0x20) == (b[0] | 0x20) && strcasecmp(a, b) == 0;
}

void headers_drop(struct headers *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        wipe_free(headers->at[i].name);
    free(headers->at);
    *headers = (struct headers){0};
}

void headers_add(struct headers *headers, struct reader name, struct reader value)
{
    char *text = xmalloc(name.left + value.left + 2);
    struct header added = {text, text + name.left + 1};

    memcpy(added.name, name.at, name.left);
    added.name[name.left] = '\0';
    memcpy(added.value, value.at, value.left);
    added.value[value.left] = '\0';
    ARRAY_ADD(headers, added);
}

void headers_remove_at(struct headers *headers, size_t index)
{
    wipe_free(headers->at[index].name);
    headers->count--;
    memmove(headers->at + index, headers->at + index + 1,
            (headers->count - index) * sizeof *headers->at);
}

void headers_remove(struct headers *headers, const char *name)
{
    for (size_t i = headers->count; i-- > 0;)
        if (same_name(headers->at[i].name, name))
            headers_remove_at(headers, i);
}

void headers_set(struct headers *headers, const char *name, const char *value)
{
    size_t old_count = headers->count;

    /* Added first, because the arguments may point into the fields that go. */
    headers_add(headers, reader_of_text(name), reader_of_text(value));
    for (size_t i = old_count; i-- > 0;)
        if (same_name(headers->at[i].name, headers->at[headers->count - 1].name))
            headers_remove_at(headers, i);
}

void headers_remove_hop(struct headers *headers)
{
    static const char *const hop[] = {"Keep-Alive",
                                      "Proxy-Connection",
                                      "Proxy-Authorization",
                                      "Proxy-Authenticate",
                                      "Transfer-Encoding",
                                      "TE",
                                      "Trailer",
                                      "Upgrade",
                                      "HTTP2-Settings",
                                      NULL};

    for (size_t i = headers->count; i-- > 0;) {
        const char *name = headers->at[i].name;
        if (!same_name(name, "Connection") &&
            (header_name_in(name, hop) || headers_list_has(headers, "Connection", name)))
            headers_remove_at(headers, i);
    }
    headers_remove(headers, "Connection");
}

const char *headers_get(const struct headers *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (same_name(headers->at[i].name, name))
            return headers->at[i].value;
    return NULL;
}

size_t headers_count(const struct headers *headers, const char *name)
{
    size_t count = 0;

    for (size_t i = 0; i < headers->count; i++)
        count += same_name(headers->at[i].name, name);
    return count;
}

bool headers_list_has(const struct headers *headers, const char *name, const char *word)
{
    for (size_t i = 0; i < headers->count; i++) {
        if (!same_name(headers->at[i].name, name))
            continue;
        struct reader list = reader_of_text(headers->at[i].value), item, bare;
        while (reader_field(&list, ',', &item))
            if (reader_field(&item, ';', &bare) && reader_is_nocase(reader_trim(bare), word))
                return true;
    }
    return false;
}

bool header_name_in(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (same_name(name, *names))
            return true;
    return false;
}

static bool reads_as(const char *name, const char *entry)
{
    for (; *entry && *entry != '*'; name++, entry++)
        if (*entry == '-' ? !ispunct((unsigned char)*name)
                          : tolower((unsigned char)*name) != tolower((unsigned char)*entry))
            return false;
    return *entry == '*' || !*name;
}

bool header_name_reads_as(const char *name, const char *const *names)
{
    for (; *names; names++)
        if ((name[0] | 0x20) == (**names | 0x20) && reads_as(name, *names))
            return true;
    return false;
}

bool header_name_is_valid(struct reader name)
{
    for (size_t i = 0; i < name.left; i++)
        if (!isalnum(name.at[i]) && (!name.at[i] || !strchr("-!#$%&'*+.^_`|~", name.at[i])))
            return false;
    return name.left > 0;
}

bool header_value_is_valid(struct reader value)
{
    for (size_t i = 0; i < value.left; i++)
        if ((value.at[i] < ' ' && value.at[i] != '\t') || value.at[i] == 0x7F)
            return false;
    return true;
}
