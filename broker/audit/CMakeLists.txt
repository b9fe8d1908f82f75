chit_library(audit base store record policy)
foreach(part html css js)
  chit_embed(audit report_${part} page/report.${part})
endforeach()
