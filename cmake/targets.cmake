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

# chit_embed(TARGET SYMBOL [JSON_ARRAY] [NAMED] FILE...): compiles the files' text into the target,
# as the string `const char SYMBOL[]`. With JSON_ARRAY, each file is one element of a JSON array.
# With NAMED, each file's name without its extension comes before its text, and both end in NUL.
function(chit_embed target symbol)
  cmake_parse_arguments(PARSE_ARGV 2 embed "JSON_ARRAY;NAMED" "" "")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embed_UNPARSED_ARGUMENTS})
  set(parts "")
  foreach(path ${embed_UNPARSED_ARGUMENTS})
    file(READ ${path} part HEX)
    if(embed_NAMED)
      get_filename_component(name ${path} NAME_WE)
      string(HEX ${name} name)
      set(part ${name}00${part}00)
    endif()
    list(APPEND parts ${part})
  endforeach()
  if(embed_JSON_ARRAY)
    list(JOIN parts 2c hex) # a comma
    set(hex 5b${hex}5d)     # square brackets
  else()
    list(JOIN parts "" hex)
  endif()
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  file(CONFIGURE OUTPUT ${symbol}.c CONTENT "const char ${symbol}[] = \"@escaped@\";\n" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
endfunction()
