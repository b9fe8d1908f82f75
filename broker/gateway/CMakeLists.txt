chit_library(gateway base)
