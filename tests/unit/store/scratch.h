/* A store in a throwaway directory, for the tests of this folder. */
#pragma once

#include "base/json.h"
#include "store/store.h"
#include "store/vault.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Both expect a `struct err err` in scope. */
#define OK(call) expect_success((call), &err, #call)
#define FAILS(call, code, words) expect_failure((call), &err, code, words)
void expect_success(bool ok, const struct err *err, const char *call);
void expect_failure(bool ok, const struct err *err, enum err_code code, const char *words);

struct scratch {
    char dir[64], path[96], wal[96], other[96]; /* `other` is a free name in the directory */
    struct store *store;
};

/* The state is a struct scratch with a new, open store, whose slot scratch_key(0) opens. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

/* One of three key files. */
const struct unseal *scratch_key(size_t which);
void scratch_reopen(struct scratch *scratch);
/* Closes the store and edits its file, as someone without a key could. */
void scratch_edit(struct scratch *scratch, const char *sql);

/* These stand in a transaction. issue_lease appends an `issue` record and its lease row. */
bool put_text(struct store *store, enum vault_kind kind, const char *name, const char *text,
              struct err *err);
bool issue_lease(struct store *store, struct err *err);
bool add_key_slot(struct store *store, size_t which, struct err *err);

/* All that a keeper would load, as text that is the same for the same changes. */
void describe_store(struct store *store, struct buf *out);
