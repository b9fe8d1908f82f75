chit_library(providers policy upstream wire)
