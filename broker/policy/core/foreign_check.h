/* Looks for another tool's wildcards in a template's document, and says how chit spells them. The
 * document need not be valid: what has the wrong shape is left to template_parse. */
#pragma once

#include "base/json.h"

struct binding;

/* Refuses one such as {id}, with chit's spelling as the hint. It is due before template_parse for a
 * new document, and not for a stored one, which must still load. */
MUST_USE bool template_check_syntax(const json_t *document, struct err *err);
/* That finding as a sentence, for a stored document. NULL if there is none. */
json_t *template_syntax_warning(const json_t *document);
/* Checks the members of one rule, of one parameter or of the template itself. */
MUST_USE bool foreign_check_members(const struct binding *binding);
