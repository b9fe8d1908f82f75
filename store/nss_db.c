#include "store/nss_db.h"

#include "base/text.h"

#include <sqlite3.h>

/* A row is a PKCS #11 object, and the column aN is its attribute number N. NSS asks for several at
 * once and gets none if one is missing, so the table has all that certutil's has. */
static const struct {
    uint32_t first, last;
} ATTRIBUTES[] = {
    {0x0, 0x3},
    {0x10, 0x12},
    {0x80, 0x8b},
    {0x90, 0x90},
    {0x100, 0x10c},
    {0x110, 0x111},
    {0x120, 0x129},
    {0x130, 0x134},
    {0x160, 0x166},
    {0x170, 0x170},
    {0x180, 0x181},
    {0x200, 0x202},
    {0x210, 0x210},
    {0x300, 0x302},
    {0x400, 0x406},
    {0x480, 0x482},
    {0x500, 0x503},
    {0x40000211, 0x40000212},
    {0x80000001, 0x80000001},
    {0xce534351, 0xce534358},
    {0xce534364, 0xce534369},
    {0xce534373, 0xce534374},
    {0xce536351, 0xce536360},
    {0xce5363b4, 0xce5363b5},
    {0xd5a0db00, 0xd5a0db00},
};

/* Class, on the token, not private, label, modifiable, issuer and serial number. */
#define COMMON_COLUMNS "id, a0, a1, a2, a3, a170, a81, a82"
#define COMMON_VALUES "x'01', x'00', CAST('task' AS BLOB), x'00', "
#define TRUSTED_ISSUER "x'ce534352'"
#define MUST_VERIFY "x'ce534353'"

static void add_blobs(struct buf *sql, const struct reader *blobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buf_add_text(sql, i ? ", x'" : "x'");
        buf_add_hex(sql, blobs[i].at, blobs[i].left);
        buf_add_char(sql, '\'');
    }
}

static void add_statements(const struct nss_root *root, struct buf *sql)
{
    buf_add_text(sql, "PRAGMA page_size = 1024; CREATE TABLE nssPublic (id PRIMARY KEY");
    for (size_t i = 0; i < COUNT(ATTRIBUTES); i++)
        for (uint32_t number = ATTRIBUTES[i].first; number <= ATTRIBUTES[i].last; number++)
            buf_printf(sql, ", a%x", number);

    /* The certificate: also its subject, value, id and type, which is X.509. */
    buf_add_text(sql, "); INSERT INTO nssPublic (" COMMON_COLUMNS ", a101, a11, a102, a80) "
                      "VALUES (1, x'00000001', " COMMON_VALUES);
    add_blobs(
        sql, (struct reader[]){root->name, root->serial, root->name, root->certificate, root->sha1},
        5);
    buf_add_text(sql, ", x'00000000');");

    /* The trust in it: also its digest, then for servers, clients, code, mail and step-up. */
    buf_add_text(sql, "INSERT INTO nssPublic (" COMMON_COLUMNS ", ace5363b4, ace536358, ace536359, "
                      "ace53635a, ace53635b, ace536360) VALUES (2, x'ce534353', " COMMON_VALUES);
    add_blobs(sql, (struct reader[]){root->name, root->serial, root->sha1}, 3);
    buf_add_text(sql,
                 ", " TRUSTED_ISSUER ", " MUST_VERIFY ", " MUST_VERIFY ", " MUST_VERIFY ", x'00')");
}

bool nss_db_write(const struct nss_root *root, struct buf *out, struct err *err)
{
    AUTO(buf) sql = {0};
    sqlite3 *db = NULL;
    sqlite3_int64 size = 0;
    unsigned char *image = NULL;

    add_statements(root, &sql);
    if (sqlite3_open(":memory:", &db) == SQLITE_OK &&
        sqlite3_exec(db, sql.data, NULL, NULL, NULL) == SQLITE_OK)
        image = sqlite3_serialize(db, "main", &size, 0);
    const bool made = image || err_set(err, ERR_INTERNAL, "check the installed SQLite",
                                       "cannot make NSS's database: %s", sqlite3_errmsg(db));
    if (made)
        buf_add(out, image, (size_t)size);
    sqlite3_free(image);
    (void)sqlite3_close(db);
    return made;
}
