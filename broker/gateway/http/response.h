/* What an exchange has to say, as libmicrohttpd's responses. */
#pragma once

#include "broker/gateway/http/http_stream.h"

#include <microhttpd.h>

/* Queues the reply if it is ready, and says so in exchange->replying. MHD_NO closes. */
enum MHD_Result response_queue(struct exchange *exchange);
