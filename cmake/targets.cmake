# chit_library(NAME DEPENDENCY...): the C files in and below the folder, but for main.c,
# as one library.
function(chit_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# chit_program(NAME DESTINATION LIBRARY...): the folder's main.c as an installed program.
# All programs are built into one folder, where they find each other.
function(chit_program name destination)
  add_executable(${name} main.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  install(TARGETS ${name} DESTINATION ${destination})
endfunction()
