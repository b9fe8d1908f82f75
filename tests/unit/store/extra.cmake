target_link_libraries(${test} PRIVATE audit)

# The failing VFS again, for the end-to-end tests to load into a real keeper.
if(NOT TARGET fault_preload)
  add_library(fault_preload MODULE store/preload/fault_preload.c store/fault_vfs.c)
  # It runs inside other programs, and must not take their coverage counters for its own.
  target_compile_options(fault_preload PRIVATE -fno-profile-arcs -fno-test-coverage)
  target_link_libraries(fault_preload PRIVATE PkgConfig::sqlite3)
  set_target_properties(fault_preload PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
