target_sources(tokstep_objects PRIVATE absent.c)
