/* The small part of XML that STS and S3 use. Whatever two parsers could read in different ways is
 * refused: DOCTYPE, comments, CDATA, name prefixes, other encodings, text mixed with elements. */
#pragma once

#include "base/buf.h"

enum { XML_PATH_MAX = 512 }; /* which bounds the depth too */

/* Start with {.in = the document}. */
struct xml {
    struct reader in;
    struct buf path; /* of the element just read, such as /Delete/Object/Key */
    struct buf text; /* its decoded text; empty if it has children */
    bool started, yielded;
};

void xml_drop(struct xml *xml);

enum xml_step { XML_FAILED, XML_ELEMENT, XML_DONE };

/* Reads up to the end of the next element, so children come before their parent. */
MUST_USE enum xml_step xml_next(struct xml *xml);

/* Appends one line of any text, as character data. */
void buf_add_xml(struct buf *buf, const char *text);
