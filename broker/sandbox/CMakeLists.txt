chit_library(sandbox base PkgConfig::libseccomp)
