if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/store.c)
  chit_library(store base PkgConfig::sqlite3)
endif()
