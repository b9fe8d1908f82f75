/* Git's pkt-lines, and the commands at the head of a push. */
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

struct push_command {
    struct reader ref, old_id, new_id;
};

/* Zeroed, it has read nothing. */
struct push_head {
    ARRAY(struct push_command) commands;
    struct push_capabilities {
        bool report_status, side_band, push_options;
    } capabilities;
    struct arena arena;
};

void push_head_drop(struct push_head *push);
/* Takes the whole packets of `in`, up to the flush that ends the commands. */
enum parse_state push_read(struct reader *in, struct push_head *push, struct err *err);
