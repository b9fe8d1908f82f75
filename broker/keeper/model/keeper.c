#include "broker/keeper/model/keeper.h"

struct keeper keeper;
