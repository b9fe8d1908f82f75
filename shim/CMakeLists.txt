# The script for Node.js is compiled in, since the shim is all that a sandbox is given.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS node_proxy.js)
file(READ node_proxy.js script HEX)
string(REGEX REPLACE "(..)" "0x\\1," script "${script}")
file(CONFIGURE OUTPUT node_proxy.c CONTENT "const char node_proxy_script[] = {${script}0};\n")

chit_library(shim_static base_static)
target_sources(shim_static PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/node_proxy.c)
chit_program(chit-shim ${CMAKE_INSTALL_BINDIR} shim_static)
target_link_options(chit-shim PRIVATE -static-pie)
set_target_properties(shim_static chit-shim PROPERTIES CHIT_STATIC ON)
# CMake would add -pie, which asks for a dynamic loader.
set_property(TARGET chit-shim PROPERTY POSITION_INDEPENDENT_CODE)
target_compile_options(chit-shim PRIVATE -fPIE)
set_target_properties(chit-shim PROPERTIES LINK_SEARCH_START_STATIC ON LINK_SEARCH_END_STATIC ON)

# The same code for unit tests and fuzzers, which may carry sanitizers.
chit_library(shim base)
target_sources(shim PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/node_proxy.c)
set_target_properties(shim PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
