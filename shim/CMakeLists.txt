chit_library(shim_static base_static)
# The script for Node.js is compiled in, since the shim is all that a sandbox is given.
chit_embed(shim_static node_proxy_script node_proxy.js)
chit_program(chit-shim ${CMAKE_INSTALL_BINDIR} shim_static)
target_link_options(chit-shim PRIVATE -static-pie)
set_target_properties(shim_static chit-shim PROPERTIES CHIT_STATIC ON)
# CMake would add -pie, which asks for a dynamic loader.
set_property(TARGET chit-shim PROPERTY POSITION_INDEPENDENT_CODE)
target_compile_options(chit-shim PRIVATE -fPIE)
set_target_properties(chit-shim PROPERTIES LINK_SEARCH_START_STATIC ON LINK_SEARCH_END_STATIC ON)

# The same code for unit tests and fuzzers, which may carry sanitizers.
chit_library(shim base)
chit_embed(shim node_proxy_script node_proxy.js)
set_target_properties(shim PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
