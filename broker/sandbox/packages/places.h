/* Where a package manager looks for a file. A place is written as one of:
 *
 *   /etc/pip.conf, ~/.npmrc   as in a shell
 *   $CARGO_HOME/config.toml   applies if the variable is set; one named *_DIRS is a list
 *   <node>/etc/npmrc          below the directory above that program's; applies if the file exists
 *   {prefix}/etc/npmrc        applies if a file that was read before has that setting
 *
 * A name with "*" stands for all that match. Of a list of places, the first that applies counts. */
#pragma once

#include "broker/sandbox/layout.h"

/* The host's paths for a place or a list of them, as an array. They need not exist. `earlier` has
 * the settings for {NAME}, and may be NULL. */
json_t *places_on_host(const struct layout *layout, const json_t *places, const json_t *earlier);
/* The path at which the tool will look in a sandbox with these variables, from malloc; or NULL. */
char *places_in_sandbox(const struct layout *layout, const json_t *places, const json_t *variables);
