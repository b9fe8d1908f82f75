chit_library(audit base store record policy)

# The report's page is compiled in, as the bytes of its three files.
foreach(part report.html report.css report.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${part})
  file(READ page/${part} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${part}.inc CONTENT "${bytes}\n")
endforeach()
target_include_directories(audit PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
