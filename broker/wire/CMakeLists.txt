chit_library(wire base PkgConfig::gnutls)
