/* A grant as people write it. */
#pragma once

#include "base/err.h"

#define GRANT_HINT "write a grant as NAME or NAME:key=value,key=value"

/* Splits such a text into {"template": NAME, "params": {...}}. */
MUST_USE bool grant_text_parse(const char *text, json_t **out, struct err *err);
