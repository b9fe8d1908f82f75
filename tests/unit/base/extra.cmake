# A wall clock that the end-to-end tests can set back under a real keeper.
if(NOT TARGET clock_preload)
  add_preload(clock_preload base/preload/clock_preload.c)
endif()
# Counts a real keeper's look-ups, for the end-to-end tests of how its work grows.
if(NOT TARGET count_preload)
  add_preload(count_preload base/preload/count_preload.c)
endif()
