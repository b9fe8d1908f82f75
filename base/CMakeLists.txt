chit_library(base PkgConfig::libsodium PkgConfig::jansson ${UNISTRING_LIBRARY})

# The same code for the shim, which is static.
chit_library(base_static libjansson.a libsodium.a libunistring.a)
target_include_directories(base_static PUBLIC ${libsodium_INCLUDE_DIRS} ${jansson_INCLUDE_DIRS})
set_target_properties(base_static PROPERTIES CHIT_STATIC ON EXPORT_COMPILE_COMMANDS OFF)
