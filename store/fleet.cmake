# The fleet's log needs only libpq's header here. The library is loaded when a command first uses
# it, so that chit starts fast and runs where it is not installed.
option(CHIT_FLEET "Support the fleet's log in PostgreSQL, if libpq is found" ON)
pkg_check_modules(libpq QUIET libpq>=12)
if(CHIT_FLEET AND libpq_FOUND)
  target_compile_definitions(store PRIVATE CHIT_HAVE_LIBPQ)
  target_include_directories(store SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})
else()
  message(STATUS "Building without the fleet's log: CHIT_FLEET is off or libpq 12 or later is missing")
endif()
