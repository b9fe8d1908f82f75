# Compiler and linker settings for every target.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(CheckPIESupported)
check_pie_supported()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE CHIT_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers
                    -fstack-protector-strong -fstack-clash-protection
                    -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections)
if(CHIT_WERROR)
  add_compile_options(-Werror)
endif()
# Fortify needs the optimiser, and hides some faults from the sanitizers.
if(NOT CHIT_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)
endif()

# A static program cannot carry a sanitizer, so a target opts out with the property CHIT_STATIC.
if(CHIT_SANITIZE)
  set(dynamic "$<NOT:$<BOOL:$<TARGET_PROPERTY:CHIT_STATIC>>>")
  add_compile_options("$<${dynamic}:-fsanitize=address,undefined>"
                      -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options("$<${dynamic}:-fsanitize=address,undefined>")
endif()
