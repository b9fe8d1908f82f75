chit_library(sandbox base settings PkgConfig::libseccomp Threads::Threads)
file(GLOB documents CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/sandbox/*.json)
chit_embed(sandbox sandbox_documents NAMED ${documents})
