# What helps an admin to write a template. Only the CLI links it.
chit_library(review policy record)
