chit_library(audit base store policy)
