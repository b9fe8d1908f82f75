#include "broker/sandbox/terminal.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { CHUNK = 16 << 10 };

/* Reading from the background would stop this process. One that is not controlled by its
 * terminal may always read. */
static bool may_read(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);

    return foreground < 0 || foreground == getpgrp();
}

/* With input and output both on the terminal, it goes raw and the sandbox's does the editing.
 * In a pipeline, it stays as the other programs need it, and the sandbox's is made transparent. */
static bool set_modes(struct terminal *terminal)
{
    struct termios modes = terminal->saved;

    if (!terminal->reading || terminal->outer != STDOUT_FILENO || !may_read()) {
        modes.c_lflag &= ~(tcflag_t)ECHO;
        modes.c_oflag &= ~(tcflag_t)OPOST;
        return tcsetattr(terminal->slave, TCSANOW, &modes) == 0;
    }
    cfmakeraw(&modes);
    terminal->raw = tcsetattr(terminal->slave, TCSANOW, &terminal->saved) == 0 &&
                    tcsetattr(terminal->outer, TCSADRAIN, &modes) == 0;
    return terminal->raw;
}

bool terminal_open(struct terminal *terminal, struct err *err)
{
    terminal->reading = isatty(STDIN_FILENO);
    terminal->outer = isatty(STDOUT_FILENO)   ? STDOUT_FILENO
                      : isatty(STDERR_FILENO) ? STDERR_FILENO
                                              : STDIN_FILENO;
    if (tcgetattr(terminal->outer, &terminal->saved) < 0)
        return true;
    terminal->master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (terminal->master < 0 || unlockpt(terminal->master) < 0 ||
        (terminal->slave = ioctl(terminal->master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) <
            0 ||
        !set_modes(terminal))
        return err_errno(err, "cannot make a terminal for the sandbox");
    terminal_resize(terminal);
    return true;
}

bool terminal_enter(const struct terminal *terminal)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (isatty(fd) && dup2(terminal->slave, fd) < 0)
            return false;
    return true;
}

void terminal_resize(const struct terminal *terminal)
{
    struct winsize size;

    if (terminal->master >= 0 && ioctl(terminal->outer, TIOCGWINSZ, &size) == 0)
        (void)ioctl(terminal->master, TIOCSWINSZ, &size);
}

void terminal_polls(const struct terminal *terminal, struct pollfd polls[TERMINAL_POLLS])
{
    bool wants_keys = terminal->reading && !terminal->typed.len && may_read();

    polls[0] = (struct pollfd){terminal->master, terminal->typed.len ? POLLIN | POLLOUT : POLLIN};
    polls[1] = (struct pollfd){wants_keys ? STDIN_FILENO : -1, POLLIN};
}

static bool show_output(const struct terminal *terminal)
{
    char chunk[CHUNK];
    ssize_t got = read(terminal->master, chunk, sizeof chunk);

    return got > 0 && fd_write_all(terminal->outer, chunk, (size_t)got, IGNORE_ERR);
}

static void take_keys(struct terminal *terminal, bool hung_up)
{
    char chunk[CHUNK];
    ssize_t got = read(STDIN_FILENO, chunk, sizeof chunk);

    if (got > 0) {
        buf_add(&terminal->typed, chunk, (size_t)got);
    } else if (got == 0 || errno != EAGAIN) {
        buf_add_char(&terminal->typed, (char)terminal->saved.c_cc[VEOF]);
        terminal->reading = got == 0 && !hung_up;
    }
}

void terminal_relay(struct terminal *terminal, const struct pollfd polls[TERMINAL_POLLS])
{
    if (polls[0].revents & POLLIN)
        (void)show_output(terminal);
    if (polls[1].revents)
        take_keys(terminal, polls[1].revents & POLLHUP);
    if (!terminal->typed.len)
        return;
    ssize_t put = write(terminal->master, terminal->typed.data, terminal->typed.len);
    if (put > 0)
        buf_consume(&terminal->typed, (size_t)put);
}

void terminal_drop(struct terminal *terminal)
{
    while (terminal->master >= 0 && show_output(terminal))
        continue;
    if (terminal->raw)
        (void)tcsetattr(terminal->outer, TCSADRAIN, &terminal->saved);
    terminal->raw = false;
    fd_drop(&terminal->master);
    fd_drop(&terminal->slave);
    buf_drop(&terminal->typed);
}
