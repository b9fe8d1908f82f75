target_link_libraries(${test} PRIVATE review)
