/* TRANSITION: include base/url.h. */
#include "base/url.h"
