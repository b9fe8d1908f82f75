chit_library(keeper store record policy wire settings upstream providers audit
             PkgConfig::libmicrohttpd Threads::Threads)
chit_program(chit-keeper ${CMAKE_INSTALL_LIBEXECDIR}/chit keeper)
