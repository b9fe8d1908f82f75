chit_library(sandbox base settings PkgConfig::libseccomp)
