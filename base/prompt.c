#include "base/prompt.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

/* A terminal silently drops what is typed past this. */
enum { TERMINAL_LINE_MAX = 4095 };

static const int interrupts[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
static volatile sig_atomic_t caught;

static void on_interrupt(int number)
{
    caught = number;
}

static void show(int fd, const char *text)
{
    /* Standard input may be open for reading only. */
    if (write(fd, text, strlen(text)) < 0)
        (void)!write(STDERR_FILENO, text, strlen(text));
}

/* Interrupts are blocked except in ppoll, so none is missed between the check and the wait. */
static bool read_line(int fd, const sigset_t *unblocked, struct buf *line, struct err *err)
{
    char *room = buf_reserve(line, TERMINAL_LINE_MAX + 1);
    struct pollfd input = {.fd = fd, .events = POLLIN};

    while (ppoll(&input, 1, NULL, unblocked) < 0)
        if (caught || errno != EINTR)
            return err_errno(err, "cannot read the terminal");
    ssize_t got = read(fd, room, TERMINAL_LINE_MAX + 1);
    if (got < 0)
        return err_errno(err, "cannot read the terminal");
    if (got > TERMINAL_LINE_MAX)
        return err_set(err, ERR_TOO_LARGE, "give it from a file instead",
                       "the line is too long for a terminal");
    buf_grew(line, (size_t)got - (got && room[got - 1] == '\n'));
    return true;
}

bool prompt_hidden(int fd, const char *prompt, struct buf *line, struct err *err)
{
    struct sigaction handler = {.sa_handler = on_interrupt}, old_handlers[COUNT(interrupts)];
    struct termios normal, hidden;
    sigset_t blocked, unblocked;

    if (tcgetattr(fd, &normal) < 0)
        return err_errno(err, "cannot use the terminal");
    hidden = normal;
    hidden.c_lflag = (hidden.c_lflag & ~(tcflag_t)(ECHO | ECHONL)) | ICANON;
    caught = 0;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTSTP); /* a shell would turn echo on again before the program went on */
    for (size_t i = 0; i < COUNT(interrupts); i++)
        sigaddset(&blocked, interrupts[i]);
    sigprocmask(SIG_BLOCK, &blocked, &unblocked);
    for (size_t i = 0; i < COUNT(interrupts); i++)
        sigaction(interrupts[i], &handler, &old_handlers[i]);

    sigset_t waiting = unblocked;
    sigaddset(&waiting, SIGTSTP);
    bool ok = tcsetattr(fd, TCSAFLUSH, &hidden) == 0 || err_errno(err, "cannot turn echo off");
    if (ok) {
        show(fd, prompt);
        ok = read_line(fd, &waiting, line, err);
    }
    /* Flushing keeps further pasted lines from reaching the shell. */
    (void)tcsetattr(fd, TCSAFLUSH, &normal);
    show(fd, "\n");

    for (size_t i = 0; i < COUNT(interrupts); i++)
        sigaction(interrupts[i], &old_handlers[i], NULL);
    sigprocmask(SIG_SETMASK, &unblocked, NULL);
    if (caught)
        (void)raise(caught);
    return ok;
}
