chit_library(base PkgConfig::libsodium PkgConfig::jansson ${UNISTRING_LIBRARY})

# The same code for the shim, which is static. It decodes no documents, so the linker drops the
# code that would need libunistring.
chit_library(base_static libjansson.a libsodium.a)
target_include_directories(base_static PUBLIC ${libsodium_INCLUDE_DIRS} ${jansson_INCLUDE_DIRS})
set_target_properties(base_static PROPERTIES CHIT_STATIC ON EXPORT_COMPILE_COMMANDS OFF)
