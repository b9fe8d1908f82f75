# A wall clock that the end-to-end tests can set back under a real keeper.
if(NOT TARGET clock_preload)
  add_library(clock_preload MODULE base/preload/clock_preload.c)
  target_compile_options(clock_preload PRIVATE -fno-profile-arcs -fno-test-coverage)
  set_target_properties(clock_preload PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
