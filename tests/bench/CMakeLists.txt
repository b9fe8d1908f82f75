add_executable(load load.c)
target_link_libraries(load PRIVATE PkgConfig::libcurl)
add_executable(masking masking.c)
target_link_libraries(masking PRIVATE gateway)
