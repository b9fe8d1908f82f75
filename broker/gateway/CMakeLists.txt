chit_library(gateway base wire policy upstream PkgConfig::libmicrohttpd PkgConfig::gnutls
             PkgConfig::libseccomp PkgConfig::zlib)
chit_program(chit-gateway ${CMAKE_INSTALL_LIBEXECDIR}/chit gateway)
