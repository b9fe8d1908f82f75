#include "broker/gateway/net/resolver.h"

#include "broker/gateway/net/confine.h"
#include "broker/wire/message.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REQUESTS_FD = STDERR_FILENO + 1, /* in the forking process, which closes all above it */
    LOOKUPS_MAX = 32,                /* at once; further ones wait */
    LOOKUP_SECONDS = 30,
    ADDRESSES_MAX = 64,
};

struct name_question {
    char host[NI_MAXHOST], service[NI_MAXSERV];
    int flags, family, socktype;
};

struct address {
    int socktype, protocol;
    socklen_t len;
    union {
        struct sockaddr any;
        struct sockaddr_in6 longest;
    };
};

struct findings {
    int status; /* of getaddrinfo */
    size_t count;
    struct address addresses[ADDRESSES_MAX];
};

/* A request is one byte and a descriptor, on which the question and its findings then travel. */
struct envelope {
    char byte;
    struct iovec content;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct {
    int requests;
    pid_t forker;
} resolver = {.requests = -1};

static struct msghdr *envelope_open(struct envelope *envelope)
{
    envelope->content = (struct iovec){&envelope->byte, 1};
    envelope->message = (struct msghdr){.msg_iov = &envelope->content,
                                        .msg_iovlen = 1,
                                        .msg_control = envelope->control,
                                        .msg_controllen = sizeof envelope->control};
    return &envelope->message;
}

static bool receive_whole(int fd, void *out, size_t len)
{
    return TEMP_FAILURE_RETRY(recv(fd, out, len, MSG_WAITALL)) == (ssize_t)len;
}

static void look_up(int fd)
{
    __typeof__(getaddrinfo) *real_getaddrinfo = dlsym(RTLD_NEXT, "getaddrinfo");
    struct findings findings = {0};
    struct addrinfo *found = NULL;
    struct name_question question;
    struct err err;

    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)alarm(LOOKUP_SECONDS);
    if (!real_getaddrinfo || !confine(&err) || !receive_whole(fd, &question, sizeof question))
        return;
    question.host[sizeof question.host - 1] = question.service[sizeof question.service - 1] = '\0';
    findings.status = real_getaddrinfo(question.host, question.service[0] ? question.service : NULL,
                                       &(struct addrinfo){.ai_flags = question.flags,
                                                          .ai_family = question.family,
                                                          .ai_socktype = question.socktype},
                                       &found);
    for (; found && findings.count < ADDRESSES_MAX; found = found->ai_next) {
        struct address *address = &findings.addresses[findings.count++];

        *address = (struct address){found->ai_socktype, found->ai_protocol, found->ai_addrlen};
        memcpy(&address->longest, found->ai_addr, found->ai_addrlen);
    }
    (void)send(fd, &findings, sizeof findings, MSG_NOSIGNAL);
}

/* Until the gateway closes its end. This process is not confined, so it reads no content. */
static void fork_for_each_request(void)
{
    for (int running = 0;;) {
        struct envelope envelope = {0};
        struct msghdr *message = envelope_open(&envelope);
        AUTO_CLOSE int fd = -1;

        if (TEMP_FAILURE_RETRY(recvmsg(REQUESTS_FD, message, 0)) <= 0)
            return;
        const struct cmsghdr *rights = CMSG_FIRSTHDR(message);
        if (!rights || rights->cmsg_len != CMSG_LEN(sizeof fd))
            return;
        memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        while (waitpid(-1, NULL, running < LOOKUPS_MAX ? WNOHANG : 0) > 0)
            running--;
        pid_t child = fork();
        if (child == 0) {
            (void)close(REQUESTS_FD);
            look_up(fd);
            _exit(0);
        }
        running += child > 0;
    }
}

bool resolver_open(struct err *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return err_errno(err, "cannot create a channel for name look-ups");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    resolver.forker = fork();
    if (resolver.forker < 0)
        return err_errno(err, "cannot start a process for name look-ups");
    if (resolver.forker > 0) {
        /* In a gateway that was started by hand, the numbers of the keeper's descriptors are free.
         */
        resolver.requests = fcntl(ours, F_DUPFD_CLOEXEC, LISTENER_FD + 1);
        return resolver.requests >= 0 ||
               err_errno(err, "cannot keep the channel for name look-ups");
    }
    (void)prctl(PR_SET_NAME, "chit-resolver");
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (dup2(theirs, REQUESTS_FD) == REQUESTS_FD) {
        closefrom(REQUESTS_FD + 1);
        fork_for_each_request();
    }
    /* Nobody else may be there to reap them: in a container the keeper is process 1. */
    while (waitpid(-1, NULL, WNOHANG) > 0)
        ;
    _exit(0);
}

void resolver_close(void)
{
    /* Not closed, since the thread of an abandoned look-up may be about to use it. */
    if (shutdown(resolver.requests, SHUT_RDWR) == 0)
        (void)waitpid(resolver.forker, NULL, 0);
}

static bool ask(const struct name_question *question, struct findings *findings)
{
    struct envelope envelope = {0};
    struct msghdr *message = envelope_open(&envelope);
    struct cmsghdr *rights = CMSG_FIRSTHDR(message);
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return false;
    AUTO_CLOSE int ours = pair[0];
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &pair[1], sizeof(int));
    bool sent = TEMP_FAILURE_RETRY(sendmsg(resolver.requests, message, MSG_NOSIGNAL)) == 1;
    fd_drop(&pair[1]);
    return sent && send(ours, question, sizeof *question, MSG_NOSIGNAL) == sizeof *question &&
           receive_whole(ours, findings, sizeof *findings);
}

/* The list and its addresses, in one allocation. */
struct address_list {
    struct addrinfo entries[ADDRESSES_MAX];
    struct findings findings;
};

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **out)
{
    AUTO_FREE struct address_list *list = NEW(address_list);
    struct name_question question = {0};

    if (!host || strlen(host) >= sizeof question.host)
        return EAI_NONAME;
    (void)snprintf(question.host, sizeof question.host, "%s", host);
    (void)snprintf(question.service, sizeof question.service, "%s", service ? service : "");
    if (hints) {
        question.flags = hints->ai_flags;
        question.family = hints->ai_family;
        question.socktype = hints->ai_socktype;
    }
    struct findings *findings = &list->findings;
    if (!ask(&question, findings))
        return EAI_AGAIN;
    if (findings->status != 0 || findings->count == 0 || findings->count > ADDRESSES_MAX)
        return findings->status ? findings->status : EAI_FAIL;
    for (size_t i = 0; i < findings->count; i++) {
        struct address *address = &findings->addresses[i];

        if (address->len > sizeof address->longest)
            return EAI_FAIL;
        list->entries[i] =
            (struct addrinfo){.ai_family = address->any.sa_family,
                              .ai_socktype = address->socktype,
                              .ai_protocol = address->protocol,
                              .ai_addrlen = address->len,
                              .ai_addr = &address->any,
                              .ai_next = i + 1 < findings->count ? &list->entries[i + 1] : NULL};
    }
    *out = MOVE(list)->entries;
    return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void freeaddrinfo(struct addrinfo *list)
{
    free(list);
}
