# libunistring has no pkg-config file. GnuTLS loads it too.
find_library(UNISTRING_LIBRARY unistring REQUIRED)
chit_library(policy base record ${UNISTRING_LIBRARY})

# The built-in templates are compiled in, as the bytes of one JSON array.
file(GLOB templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/templates/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates})
set(documents "")
set(separator "")
foreach(template ${templates})
  file(READ ${template} document)
  string(APPEND documents "${separator}${document}")
  set(separator ",")
endforeach()
string(HEX "[${documents}]" bytes)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(CONFIGURE OUTPUT builtins.inc CONTENT "${bytes}\n")
target_include_directories(policy PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
