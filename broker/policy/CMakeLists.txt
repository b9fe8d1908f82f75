file(GLOB sources CONFIGURE_DEPENDS *.c core/*.c rules/*.c)
add_library(policy STATIC ${sources})
target_link_libraries(policy PUBLIC base ${UNISTRING_LIBRARY})
file(GLOB templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/templates/*.json)
chit_embed(policy builtin_templates JSON_ARRAY ${templates})
chit_embed(policy implied_slashes ${PROJECT_SOURCE_DIR}/schemas/implied-slashes.txt)

add_subdirectory(review)
