# Line coverage with GCC, also of processes that are confined or killed: see counters.c.
add_library(coverage STATIC ${CMAKE_CURRENT_LIST_DIR}/counters.c)
set_target_properties(coverage PROPERTIES CHIT_STATIC ON)
target_compile_definitions(coverage PRIVATE COUNTS_DIR="${PROJECT_BINARY_DIR}/coverage")
target_compile_options(coverage PRIVATE -fno-profile-arcs -fno-test-coverage)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/coverage)

add_compile_options(-fprofile-arcs -ftest-coverage -fprofile-update=atomic)
# GCC would replace these with versions that reset the counters, which all processes share.
foreach(function fork execl execlp execle execv execvp execve)
  add_compile_options(-fno-builtin-${function})
endforeach()
add_link_options(-fprofile-arcs -Wl,--wrap=__gcov_exit -Wl,-T,${CMAKE_CURRENT_LIST_DIR}/counters.ld)
link_libraries(coverage)
