# tests/unit/FOLDER/NAME_test.c is one cmocka program, linked with the library FOLDER and with the
# other C files beside it. FOLDER/extra.cmake may add settings for ${test}.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source ${sources})
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(name ${source} NAME_WE)
  file(GLOB support CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER support EXCLUDE REGEX "_test\\.c$")
  set(test ${folder}_${name})
  add_executable(${test} ${source} ${support})
  target_link_libraries(${test} PRIVATE ${folder} PkgConfig::cmocka)
  include(${folder}/extra.cmake OPTIONAL)
  add_test(NAME ${test} COMMAND ${test} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
