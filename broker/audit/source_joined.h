/* Archives and what follows them, read as one chain. */
#pragma once

#include "broker/audit/source_archives.h"

/* The part of a reading that comes before the source itself. */
MUST_USE bool source_read_archives(struct source *source, struct source_reading *reading,
                                   struct err *err);

/* The rest accept a source without archives too. */

/* ERR_CONFLICT if records have left the table since its archives were looked for. */
MUST_USE bool source_check_unmoved(struct source *source, struct err *err);
/* The archive that record `seq` is read from, or NULL. */
const char *source_archive_of(const struct source *source, int64_t seq);
/* Where an archive and the table both hold a record, only the table's is read. This fails with
 * ERR_DAMAGED if the archive's differ; *seq is then the first that both hold. */
MUST_USE bool source_check_overlap(struct source *source, int64_t *seq, struct err *err);
