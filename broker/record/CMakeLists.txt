chit_library(record base)
