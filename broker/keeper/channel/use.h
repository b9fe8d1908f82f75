/* Judging a proxied request, and recording its use. */
#pragma once

#include "broker/keeper/channel/ask.h"

ask_fn use_connect, use_request;
