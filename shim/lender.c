#include "shim/lender.h"

#include "base/loop.h"
#include "base/socket_loan.h"

#include <fcntl.h>

static int relay = -1;

bool lender_open(int channel, struct err *err)
{
    enum loan_step step = LOAN_SERVED;

    if (fcntl(channel, F_SETFD, FD_CLOEXEC) < 0)
        return err_errno(err, "cannot take the channel to the relay of ports");
    relay = channel;
    while (step == LOAN_SERVED)
        step = socket_loan_serve(channel);
    return step == LOAN_READY || err_set(err, ERR_UNAVAILABLE, "see the message above",
                                         "the ports of --connect could not be opened");
}

static void on_request(struct watch *watch)
{
    if (socket_loan_serve(watch->fd) == LOAN_ENDED)
        watch_stop(watch);
}

bool lender_start(struct err *err)
{
    static struct watch requests;

    return relay < 0 || watch_start(&requests, relay, EPOLLIN, on_request, err);
}
