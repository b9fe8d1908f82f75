#include "broker/sandbox/listing.h"

#include "base/text.h"
#include "broker/sandbox/tree.h"

enum { LISTING_FILE_MAX = 1 << 30 };

void listing_drop(struct listing *listing)
{
    free(listing->items.at);
    arena_drop(&listing->arena);
    *listing = (struct listing){0};
}

void listing_put(struct listing *listing, const char *name, const char *value)
{
    ARRAY_ADD(&listing->items,
              (struct listed){arena_text(&listing->arena, name), arena_text(&listing->arena, value),
                              listing->items.count});
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->name, ((const struct listed *)b)->name);
}

static int by_name_and_order(const void *a, const void *b)
{
    return by_name(a, b)
               ?: ((const struct listed *)a)->order < ((const struct listed *)b)->order ? -1
                                                                                        : 1;
}

void listing_sort(struct listing *listing)
{
    struct listed *items = listing->items.at;
    const size_t count = listing->items.count;
    size_t kept = 0;

    if (count)
        qsort(items, count, sizeof *items, by_name_and_order);
    for (size_t i = 0; i < count; i++) {
        if (!items[i].value || (i + 1 < count && by_name(&items[i], &items[i + 1]) == 0))
            continue;
        items[kept] = (struct listed){items[i].name, items[i].value, kept};
        kept++;
    }
    listing->items.count = kept;
}

const struct listed *listing_find(const struct listing *listing, const char *name)
{
    return listing->items.count ? bsearch(&(struct listed){name}, listing->items.at,
                                          listing->items.count, sizeof(struct listed), by_name)
                                : NULL;
}

const char *listing_get(const struct listing *listing, const char *name)
{
    const struct listed *found = listing_find(listing, name);

    return found ? found->value : NULL;
}

/* The file has each name and each value, ended by NUL. */
bool listing_save(const struct listing *listing, const char *dir, const char *name, struct err *err)
{
    AUTO(buf) bytes = {0};

    for (size_t i = 0; i < listing->items.count; i++) {
        const struct listed *item = &listing->items.at[i];

        buf_add(&bytes, item->name, strlen(item->name) + 1);
        buf_add(&bytes, item->value, strlen(item->value) + 1);
    }
    return tree_write(dir, name, buf_reader(&bytes), err);
}

bool listing_load(const char *dir, const char *name, struct listing *out, struct err *err)
{
    AUTO(buf) bytes = {0};
    struct reader key, value;

    if (!tree_read(dir, name, LISTING_FILE_MAX, &bytes))
        return err_errno(err, "cannot read %s/%s", dir, name);
    struct reader in = {(const uint8_t *)arena_copy(&out->arena, buf_reader(&bytes)), bytes.len};
    while (reader_field(&in, '\0', &key) && reader_field(&in, '\0', &value))
        ARRAY_ADD(&out->items,
                  (struct listed){(const char *)key.at, (const char *)value.at, out->items.count});
    return true;
}

bool values_match(const char *a, const char *b)
{
    return a == b || text_equal(a, b);
}

struct differences listing_compare(const struct listing *before, const struct listing *after)
{
    struct differences found = {0};

    for (size_t i = 0, k = 0; i < before->items.count || k < after->items.count;) {
        const int order = i == before->items.count ? 1
                          : k == after->items.count
                              ? -1
                              : by_name(&before->items.at[i], &after->items.at[k]);
        const struct listed old = order <= 0 ? before->items.at[i++] : (struct listed){0};
        const struct listed new = order >= 0 ? after->items.at[k++] : (struct listed){0};

        if (!values_match(old.value, new.value))
            ARRAY_ADD(&found.list, (struct difference){old.name ?: new.name, old.value, new.value});
    }
    return found;
}

void differences_drop(struct differences *differences)
{
    free(MOVE(differences->list.at));
}
