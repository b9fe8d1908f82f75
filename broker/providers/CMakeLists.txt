chit_library(providers upstream wire)
