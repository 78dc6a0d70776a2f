# find_package(tokstep) defines tokstep::tokstep (shared) and tokstep::tokstep_static.
include("${CMAKE_CURRENT_LIST_DIR}/tokstep-targets.cmake")
