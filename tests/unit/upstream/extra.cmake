# Certificates are checked differently under each TLS library, so the test also runs against the
# flavour of libcurl that the build did not choose, where the system has it.
get_filename_component(chosen "${pkgcfg_lib_libcurl_curl}" REALPATH)
if(chosen MATCHES "gnutls")
  find_library(other_libcurl libcurl.so.4)
else()
  find_library(other_libcurl libcurl-gnutls.so.4)
endif()
if(other_libcurl)
  add_executable(${test}_other_tls ${source} ${support})
  target_include_directories(${test}_other_tls PRIVATE ${libcurl_INCLUDE_DIRS})
  target_link_libraries(${test}_other_tls PRIVATE $<TARGET_FILE:upstream> base ${other_libcurl}
                        PkgConfig::gnutls Threads::Threads PkgConfig::cmocka)
  add_dependencies(${test}_other_tls upstream)
  add_test(NAME ${test}_other_tls COMMAND ${test}_other_tls)
endif()
