#include "broker/cli/which_broker.h"

#include "base/json.h"
#include "base/text.h"
#include "broker/cli/admin_client.h"
#include "broker/cli/print.h"
#include "store/keys.h"

#include <unistd.h>

void name_broker(const struct settings *settings)
{
    static bool named;

    if (!named)
        print_message("Using %s.", settings->name);
    named = true;
}

bool knows_store(const struct settings *settings)
{
    json_auto_t *status = NULL;
    AUTO(store) *store = NULL;
    struct err err;

    if (!settings->store_is_assumed)
        return settings->kind != BROKER_FOREIGN;
    /* With no broker there, it is this store's that the next command would start. */
    if (!api_call(settings->admin_socket, "GET", "/v1/status", NULL, &status, &err))
        return !broker_is_running();
    return store_open_reader(settings->database, &store, &err) &&
           text_equal(store_broker_id(store), json_get_string(status, "broker"));
}

bool check_knows_store(const struct settings *settings, struct err *err)
{
    return knows_store(settings) ||
           err_set(err, ERR_NOT_FOUND, "set CHIT_HOME to its directory, or unset CHIT_RUNTIME_DIR",
                   "CHIT_RUNTIME_DIR alone does not say where %s keeps its store", settings->name);
}

bool open_stopped_store(struct store **out, struct err *err)
{
    const struct settings *settings;

    return cli_settings(&settings, err) &&
           (access(settings->database, R_OK) == 0 || settings_check_startable(settings, err)) &&
           store_open_reader(settings->database, out, err);
}
