target_link_libraries(${test} PRIVATE audit)

# The failing VFS again, for the end-to-end tests to load into a real keeper.
if(NOT TARGET fault_preload)
  add_preload(fault_preload store/preload/fault_preload.c store/fault_vfs.c)
  target_link_libraries(fault_preload PRIVATE PkgConfig::sqlite3)
endif()
