/* The names of packages' files, NAME-VERSION..., in which the name may have hyphens too. */
#pragma once

#include <stdbool.h>

/* For a pattern that ends in "-*" and matches the path: whether that star has only the version, so
 * that "requests-*" does not cover requests-oauthlib-1.0.tar.gz. True for any other pattern. */
bool package_file_matches(const char *pattern, const char *path, unsigned flags);
