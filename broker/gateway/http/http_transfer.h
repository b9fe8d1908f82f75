/* The upstream side of an HTTP stream, through libcurl.
 *
 * By itself libcurl would send any request again, up to five times, when a kept connection dies
 * before the reply. Here it may send once in each attempt, and this file decides on another. */
#pragma once

#include "broker/gateway/http/http_stream.h"

/* Sets the stream's `upstream`. */
MUST_USE bool http_transfer_start(struct http_stream *http, struct err *err);
