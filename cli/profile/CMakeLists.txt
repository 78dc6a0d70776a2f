target_sources(tokstep_commands PRIVATE
  attention.c attention_chart.c attention_options.c attention_report.c)
