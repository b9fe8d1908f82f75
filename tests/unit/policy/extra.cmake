if(test STREQUAL "policy_memory_test")
  include(${PROJECT_SOURCE_DIR}/tests/support/failing_alloc.cmake)
endif()
