include(${PROJECT_SOURCE_DIR}/tests/support/failing_alloc.cmake)
