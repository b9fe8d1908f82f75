/* chit-keeper. `chit serve` becomes it, and hands it the settings and the key on a descriptor. */
#include "base/file.h"
#include "broker/keeper/run.h"
#include "broker/keeper/system/job.h"
#include "broker/keeper/system/logger.h"

#include <errno.h>
#include <unistd.h>

enum { START_FD = 3, START_MAX = 1 << 20 };

static bool read_start(json_t **out, struct err *err)
{
    AUTO_CLOSE int fd = START_FD;
    AUTO(buf) text = {0};

    if (fd_read_all(fd, START_MAX, &text, err) &&
        json_parse(reader_of(text.data, text.len), out, err))
        return true;
    return err_set(err, ERR_USAGE, "run `chit serve`", "the keeper is not started by hand");
}

int main(void)
{
    json_auto_t *start = NULL;
    struct err err;

    program_invocation_short_name = "chit";
    base_init();
    bool ok = (base_forbid_dumps() || err_errno(&err, "cannot forbid core dumps")) &&
              read_start(&start, &err) && keeper_run(start, &err);
    bool is_read = logger_close(ok ? NULL : &err);
    int status = ok ? 0 : is_read ? err_report(&err) : 1;
    /* Libraries tear themselves down at exit, which a thread that still uses them would not
     * survive. */
    if (jobs_running())
        _exit(status);
    return status;
}
