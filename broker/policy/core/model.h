/* TRANSITION: another name for policy.h. */
#pragma once

#include "base/text.h"
#include "broker/policy/policy.h"
