#include "base/socket_loan.h"

#include "base/file.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

struct loan_message {
    uint8_t family;
    struct iovec byte;
    _Alignas(struct cmsghdr) char attached[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
};

static void loan_message_open(struct loan_message *message)
{
    *message = (struct loan_message){.byte = {&message->family, 1},
                                     .header = {.msg_iov = &message->byte,
                                                .msg_iovlen = 1,
                                                .msg_control = message->attached,
                                                .msg_controllen = CMSG_LEN(sizeof(int))}};
}

enum loan_step socket_loan_serve(int channel)
{
    struct loan_message reply;

    loan_message_open(&reply);
    if (TEMP_FAILURE_RETRY(recv(channel, &reply.family, 1, 0)) != 1)
        return LOAN_ENDED;
    if (reply.family == AF_UNSPEC)
        return LOAN_READY;
    AUTO_CLOSE int fd = socket(reply.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct cmsghdr *rights = (struct cmsghdr *)(void *)reply.attached;
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    if (fd < 0)
        reply.header.msg_controllen = 0;
    return sendmsg(channel, &reply.header, MSG_NOSIGNAL) == 1 ? LOAN_SERVED : LOAN_ENDED;
}

static bool has_option(int fd, int option, int wanted)
{
    int value;

    return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof value}) == 0 &&
           value == wanted;
}

int socket_loan_take(int channel, int family, int ms)
{
    struct loan_message reply;
    AUTO_CLOSE int fd = -1;

    /* A reply that came too late for its request is dropped, and its socket with it. */
    (void)recv(channel, &reply.family, 1, MSG_DONTWAIT);
    loan_message_open(&reply);
    if (send(channel, &(uint8_t){(uint8_t)family}, 1, MSG_DONTWAIT | MSG_NOSIGNAL) != 1 ||
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){channel, POLLIN}, 1, ms)) != 1 ||
        recvmsg(channel, &reply.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1)
        return -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&reply.header);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    const bool fits = has_option(fd, SO_DOMAIN, family) && has_option(fd, SO_TYPE, SOCK_STREAM);
    return fits ? MOVE_FD(fd) : -1;
}

void socket_loan_say_ready(int channel)
{
    (void)send(channel, &(uint8_t){AF_UNSPEC}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
