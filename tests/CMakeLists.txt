# A test that needs something absent, such as a GPU, exits with this status and counts as skipped.
set(TOKSTEP_SKIP_STATUS 77)

add_subdirectory(files)
add_subdirectory(harness)
add_subdirectory(library)
