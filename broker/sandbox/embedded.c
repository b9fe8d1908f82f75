#include "broker/sandbox/embedded.h"

#include "base/text.h"

/* Names and texts in turn, each ended by NUL. An empty name ends the list. */
extern const char sandbox_documents[];

json_t *embedded_load(const char *name)
{
    for (const char *at = sandbox_documents; *at;) {
        const char *text = at + strlen(at) + 1;

        if (text_equal(at, name))
            return allocated(json_loads(text, JSON_REJECT_DUPLICATES, NULL));
        at = text + strlen(text) + 1;
    }
    abort();
}
