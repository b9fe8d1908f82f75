# Routes the allocations of ${test} through failing_alloc.c.
target_sources(${test} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/failing_alloc.c)
foreach(function malloc calloc realloc strdup strndup vasprintf __vasprintf_chk free)
  target_link_options(${test} PRIVATE -Wl,--wrap=${function})
endforeach()
