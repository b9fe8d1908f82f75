chit_library(channel base PkgConfig::gnutls)
