chit_library(upstream base PkgConfig::libcurl PkgConfig::gnutls Threads::Threads)
