/* Prints the keeper's routes and the error codes from the tables that the programs use, one on each
 * line, for test_openapi.py. */

/* NOLINTNEXTLINE(bugprone-suspicious-include): the list of all groups of routes is static */
#include "broker/keeper/admin/routes.c"

#include <stdio.h>

int main(void)
{
    for (size_t i = 0; i < COUNT(groups); i++)
        for (const struct route *route = groups[i]; route->method; route++)
            printf("route %s %s\n", route->method, route->path);
#define PRINT_CODE(symbol, name, status) printf("code %s\n", err_name(symbol));
    ERR_CODES(PRINT_CODE)
    return 0;
}
