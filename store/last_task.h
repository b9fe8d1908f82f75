/* TRANSITION: keeper/model/ids.c includes this. */
#include "store/record_search.h"
