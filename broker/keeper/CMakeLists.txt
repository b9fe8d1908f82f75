chit_library(keeper store policy channel settings upstream PkgConfig::libmicrohttpd
             Threads::Threads $<TARGET_NAME_IF_EXISTS:audit>)
chit_program(chit-keeper ${CMAKE_INSTALL_LIBEXECDIR}/chit "$<LINK_LIBRARY:WHOLE_ARCHIVE,keeper,providers>")
