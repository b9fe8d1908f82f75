# A wall clock that the end-to-end tests can set back under a real keeper.
if(NOT TARGET clock_preload)
  add_preload(clock_preload base/preload/clock_preload.c)
endif()
