/* Git's pkt-lines, and the commands and options at the head of a push. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

enum {
    PKTLINE_MAX = 65520,
    PUSH_HEAD_MAX = 16 << 20,
    PUSH_REFS_MAX = 100000,
    REF_NAME_MAX = 1024,
};

void pktline_add(struct buf *out, struct reader payload);
/* The payload in as many packets of a side band as it needs. */
void pktline_add_band(struct buf *out, char band, struct reader payload);

/* A flush has an empty payload. Packets that are empty or special in another way are refused. */
enum parse_state pktline_take(struct reader *in, struct reader *payload, struct err *err);

/* Zeroed, it has read nothing. */
struct push_head {
    size_t parsed;     /* bytes of the body already parsed, so that push_read resumes there */
    bool has_commands; /* the flush after the commands has been read */
    bool complete;     /* and the one after the options, if the push has those */
    size_t option_count;
    size_t options_size;
    char *options;                               /* in the request's arena */
    bool report_status, side_band, push_options; /* the client's capabilities */
};

/* Reads on in the request's body, up to the pack. Each command becomes a part of the request's
 * action, which also gets the options. */
enum parse_state push_read(struct client_request *request, struct push_head *push, struct err *err);
