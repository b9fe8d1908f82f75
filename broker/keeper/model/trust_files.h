/* A task's CA in the forms that clients read, as files of the task's directory. A sandbox's trust
 * stores are links to them, so a subtask, whose directory covers its parent's, trusts its own CA.
 */
#pragma once

#include "base/err.h"

/* Writes ca.pem, Java's cacerts and NSS's nssdb/cert9.db. */
MUST_USE bool trust_files_write(const char *dir, const char *ca_pem, struct err *err);
