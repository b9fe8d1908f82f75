target_link_libraries(${test} PRIVATE audit fault_vfs)
