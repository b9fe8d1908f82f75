/* The one batch that is sent here says, in the words of nft(8):
 *
 *   table ip chit { chain output { type nat hook output priority -100;
 *       ip daddr 127.77.0.0/16 ip protocol tcp redirect to :PORT } }
 *
 * A sandbox has no nft, and libnftnl would add two static libraries for four fixed messages. */
#include "shim/redirect.h"

#include "base/file.h"
#include "shim/host_table.h"

#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4.h>
#include <linux/netlink.h>
#include <netinet/ip.h>

#define TABLE "chit"
#define CHAIN "output"

enum { NESTING_MAX = 6, ACKNOWLEDGEMENT_MAX = 1024 };

struct netlink_batch {
    struct buf bytes;
    size_t message;            /* where the last message starts */
    size_t nests[NESTING_MAX]; /* where each open attribute starts */
    size_t depth, acknowledgements;
};

static void netlink_batch_drop(struct netlink_batch *batch)
{
    buf_drop(&batch->bytes);
}

/* Keeps the lengths of the message and of its open attributes up to date. */
static void add_padded(struct netlink_batch *batch, const void *bytes, size_t len)
{
    struct buf *out = &batch->bytes;

    buf_add(out, bytes, len);
    buf_add(out, "\0\0\0", NLMSG_ALIGN(len) - len);
    memcpy(out->data + batch->message, &(uint32_t){(uint32_t)(out->len - batch->message)},
           sizeof(uint32_t));
    for (size_t i = 0; i < batch->depth; i++)
        memcpy(out->data + batch->nests[i], &(uint16_t){(uint16_t)(out->len - batch->nests[i])},
               sizeof(uint16_t));
}

static void add_message(struct netlink_batch *batch, uint16_t type, uint16_t flags)
{
    const struct nlmsghdr header = {.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags};
    const struct nfgenmsg family = {NFPROTO_IPV4, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)};

    batch->message = batch->bytes.len;
    batch->depth = 0;
    add_padded(batch, &header, sizeof header);
    add_padded(batch, &family, sizeof family);
}

static void add_creation(struct netlink_batch *batch, uint16_t type)
{
    add_message(batch, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | NLM_F_ACK);
    batch->acknowledgements++;
}

static void add_attribute(struct netlink_batch *batch, uint16_t type, const void *value, size_t len)
{
    const struct nlattr header = {(uint16_t)(sizeof header + len), type};

    add_padded(batch, &header, sizeof header);
    add_padded(batch, value, len);
}

static void add_name(struct netlink_batch *batch, uint16_t type, const char *name)
{
    add_attribute(batch, type, name, strlen(name) + 1);
}

static void add_number(struct netlink_batch *batch, uint16_t type, uint32_t number)
{
    add_attribute(batch, type, &(uint32_t){htonl(number)}, sizeof number);
}

static void nest(struct netlink_batch *batch, uint16_t type)
{
    const size_t start = batch->bytes.len;

    add_attribute(batch, NLA_F_NESTED | type, "", 0);
    batch->nests[batch->depth++] = start;
}

/* Ends the expression before it. Only the rule's list of them stays open. */
static void add_expression(struct netlink_batch *batch, const char *name)
{
    batch->depth = 1;
    nest(batch, NFTA_LIST_ELEM);
    add_name(batch, NFTA_EXPR_NAME, name);
    nest(batch, NFTA_EXPR_DATA);
}

static void add_header_match(struct netlink_batch *batch, uint32_t offset, const void *value,
                             uint32_t len)
{
    add_expression(batch, "payload");
    add_number(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    add_number(batch, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    add_number(batch, NFTA_PAYLOAD_OFFSET, offset);
    add_number(batch, NFTA_PAYLOAD_LEN, len);
    add_expression(batch, "cmp");
    add_number(batch, NFTA_CMP_SREG, NFT_REG_1);
    add_number(batch, NFTA_CMP_OP, NFT_CMP_EQ);
    nest(batch, NFTA_CMP_DATA);
    add_attribute(batch, NFTA_DATA_VALUE, value, len);
}

static void add_rule(struct netlink_batch *batch, unsigned port)
{
    add_creation(batch, NFT_MSG_NEWRULE);
    add_name(batch, NFTA_RULE_TABLE, TABLE);
    add_name(batch, NFTA_RULE_CHAIN, CHAIN);
    nest(batch, NFTA_RULE_EXPRESSIONS);
    add_header_match(batch, offsetof(struct iphdr, daddr), &(uint16_t){htons(HOSTS_NETWORK >> 16)},
                     sizeof(uint16_t));
    add_header_match(batch, offsetof(struct iphdr, protocol), &(uint8_t){IPPROTO_TCP}, 1);
    add_expression(batch, "immediate");
    add_number(batch, NFTA_IMMEDIATE_DREG, NFT_REG_1);
    nest(batch, NFTA_IMMEDIATE_DATA);
    add_attribute(batch, NFTA_DATA_VALUE, &(uint16_t){htons((uint16_t)port)}, sizeof(uint16_t));
    add_expression(batch, "redir");
    add_number(batch, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
}

static void build(struct netlink_batch *batch, unsigned port, bool owned)
{
    add_message(batch, NFNL_MSG_BATCH_BEGIN, 0);
    add_creation(batch, NFT_MSG_NEWTABLE);
    add_name(batch, NFTA_TABLE_NAME, TABLE);
    add_number(batch, NFTA_TABLE_FLAGS, owned ? NFT_TABLE_F_OWNER : 0);
    add_creation(batch, NFT_MSG_NEWCHAIN);
    add_name(batch, NFTA_CHAIN_TABLE, TABLE);
    add_name(batch, NFTA_CHAIN_NAME, CHAIN);
    add_name(batch, NFTA_CHAIN_TYPE, "nat");
    nest(batch, NFTA_CHAIN_HOOK);
    add_number(batch, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
    add_number(batch, NFTA_HOOK_PRIORITY, (uint32_t)NF_IP_PRI_NAT_DST);
    add_rule(batch, port);
    add_message(batch, NFNL_MSG_BATCH_END, 0);
}

/* The kernel has answered by the time that send returns. */
static bool is_acknowledged(int fd)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr verdict;
        char rest[ACKNOWLEDGEMENT_MAX];
    } reply;

    return recv(fd, &reply, sizeof reply, MSG_DONTWAIT) >=
               (ssize_t)(sizeof reply.header + sizeof reply.verdict) &&
           reply.header.nlmsg_type == NLMSG_ERROR && reply.verdict.error == 0;
}

bool redirect_install(unsigned port, bool outlives)
{
    static int owner = -1; /* an owned table lasts while this socket is open */
    AUTO(netlink_batch) batch = {0};

    build(&batch, port, outlives);
    owner = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    bool installed =
        owner >= 0 && send(owner, batch.bytes.data, batch.bytes.len, 0) == (ssize_t)batch.bytes.len;
    for (size_t i = 0; installed && i < batch.acknowledgements; i++)
        installed = is_acknowledged(owner);
    if (!installed)
        fd_drop(&owner);
    return installed;
}

struct sockaddr_in redirect_destination(int client)
{
    struct sockaddr_in meant = {0};

    if (getsockopt(client, SOL_IP, SO_ORIGINAL_DST, &meant, &(socklen_t){sizeof meant}) < 0)
        (void)getsockname(client, (struct sockaddr *)&meant, &(socklen_t){sizeof meant});
    return meant;
}
