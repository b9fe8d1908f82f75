#include "shim/handover.h"

#include "base/file.h"
#include "base/json.h"
#include "shim/tool_setup.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

enum { HANDOVER_MAX = 16 << 20 };

static bool read_document(const char *descriptor, json_t **out, struct err *err)
{
    struct reader digits = reader_of_text(descriptor);
    AUTO(buf) text = {0};
    uint64_t number;

    if (!reader_number(&digits, 10, INT_MAX, &number) || digits.left)
        return err_set(err, ERR_USAGE, "leave the flag out", "--handover needs a descriptor");
    AUTO_CLOSE int fd = (int)number;
    return fd_read_all(fd, HANDOVER_MAX, &text, err) && json_parse(buf_reader(&text), out, err);
}

/* The variables do not pass through bubblewrap, which would obey LD_PRELOAD and the like on the
 * host. */
static bool set_variables(json_t *variables, struct err *err)
{
    JSON_EACH_MEMBER (name, value, variables) {
        AUTO(buf) bytes = {0};

        buf_add_json_bytes(&bytes, value);
        if (!env_try_set(name, buf_text(&bytes), err))
            return false;
    }
    return true;
}

/* Set here and not before bubblewrap: only inside the user namespace does the kernel count the
 * sandbox's processes apart from the user's others. */
static bool lower_limit(int resource, int64_t most, struct err *err)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return err_errno(err, "cannot read a resource limit");
    if (most <= 0 || (rlim_t)most > limit.rlim_max)
        return true;
    limit = (struct rlimit){(rlim_t)most, (rlim_t)most};
    return setrlimit(resource, &limit) == 0 || err_errno(err, "cannot set a resource limit");
}

bool handover_accept(const char *descriptor, json_t **out, struct err *err)
{
    json_auto_t *document = NULL;

    if (!read_document(descriptor, &document, err))
        return err_prefix(err, "handover");
    int control = (int)json_get_integer(document, "control");
    /* The command has the same uid, and must not be able to stop this process ending it. */
    if (fcntl(control, F_SETFD, FD_CLOEXEC) < 0 || !base_forbid_dumps())
        return err_errno(err, "cannot shield the sandbox's first process");
    if (!set_variables(json_object_get(document, "env"), err) ||
        !lower_limit(RLIMIT_DATA, json_get_integer(document, "memory"), err) ||
        !lower_limit(RLIMIT_NPROC, json_get_integer(document, "processes"), err))
        return false;
    const json_t *terminal = json_object_get(document, "terminal");
    if (terminal && ioctl((int)json_integer_value(terminal), TIOCSCTTY, 0) < 0)
        return err_errno(err, "cannot take the sandbox's terminal");
    /* Tells `chit run` that the sandbox stands, and which process this is. */
    if (!fd_write_all(control, "", 1, err))
        return false;
    *out = MOVE(document);
    return true;
}
