/* Asking for a passphrase on the terminal. */
#include "base/file.h"
#include "broker/settings/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

/* A terminal drops what is typed past this, so a line that reaches it may have lost its end. */
enum { TYPED_MAX = 4095 };

/* Standard input may be a pipe that carries a secret, while someone still sits at the terminal. */
static int open_terminal(void)
{
    if (isatty(STDIN_FILENO) && (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_RDWR)
        return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    return open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC);
}

/* Ends early once a signal is pending. */
static bool read_line(int terminal, int signals, struct buf *out, struct err *err)
{
    struct pollfd ready[] = {{terminal, POLLIN}, {signals, POLLIN}};

    if (TEMP_FAILURE_RETRY(poll(ready, COUNT(ready), -1)) < 0)
        return err_errno(err, "cannot wait for the terminal");
    if (ready[1].revents)
        return err_set(err, ERR_UNAVAILABLE, "run the command again", "interrupted");
    char *line = buf_reserve(out, TYPED_MAX + 1);
    if (!line)
        return err_no_memory(err);
    ssize_t got = TEMP_FAILURE_RETRY(read(terminal, line, TYPED_MAX + 1));
    if (got < 0)
        return err_errno(err, "cannot read the terminal");
    if (got == 0 || line[got - 1] != '\n')
        return err_set(err, ERR_MALFORMED, "type it, then press Enter", "no passphrase was given");
    if (got > TYPED_MAX)
        return err_set(err, ERR_TOO_LARGE, "use --passphrase-file",
                       "a terminal takes fewer than %d bytes in a line", TYPED_MAX);
    buf_grew(out, (size_t)got - 1);
    return true;
}

static bool ask_silently(int terminal, int signals, const char *prompt, struct buf *out,
                         struct err *err)
{
    struct termios before;

    if (tcgetattr(terminal, &before) < 0)
        return err_errno(err, "cannot use the terminal");
    struct termios silent = before;
    silent.c_lflag = (silent.c_lflag & ~(tcflag_t)ECHO) | ECHONL | ICANON;
    silent.c_iflag |= ICRNL;
    if (tcsetattr(terminal, TCSADRAIN, &silent) < 0)
        return err_errno(err, "cannot switch off the terminal's echo");
    bool ok = fd_write_all(terminal, prompt, strlen(prompt), err) &&
              read_line(terminal, signals, out, err);
    if (!ok)
        (void)!write(terminal, "\n", 1);
    (void)tcsetattr(terminal, TCSADRAIN, &before);
    return ok;
}

bool prompt_passphrase(const char *prompt, struct buf *out, struct err *err)
{
    static const int endings[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP};
    AUTO_CLOSE int terminal = open_terminal();
    sigset_t held, before;

    if (terminal < 0)
        return err_set(err, ERR_USAGE, "run the command on a terminal",
                       "there is no terminal to ask for a passphrase on");
    /* Signals wait until the echo is back, and then take their usual course. */
    (void)sigemptyset(&held);
    for (size_t i = 0; i < COUNT(endings); i++)
        (void)sigaddset(&held, endings[i]);
    AUTO_CLOSE int signals = signalfd(-1, &held, SFD_CLOEXEC);
    if (signals < 0)
        return err_errno(err, "cannot watch for signals");
    (void)sigprocmask(SIG_BLOCK, &held, &before);
    bool ok = ask_silently(terminal, signals, prompt, out, err);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}
