chit_library(providers upstream)
