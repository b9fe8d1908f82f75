chit_library(store base PkgConfig::sqlite3 ${CMAKE_DL_LIBS})
include(fleet.cmake OPTIONAL)
