# The extension module. It holds the whole library, so a wheel has one binary for every Python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# DLPack has no package of its own on PyPI. Only this header is taken from apache-tvm-ffi.
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0])"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(dlpack_include dlpack/dlpack.h HINTS ${tvm_ffi}/include NO_CACHE)
if(NOT dlpack_include)
  message(FATAL_ERROR "dlpack/dlpack.h was not found. Run: ${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
endif()

add_library(tokstep_python MODULE native/arguments.c native/array.c native/attention_operations.c
  native/call.c native/capture.c native/devices.c native/expert_operations.c native/floor.c
  native/gguf.c native/module.c native/norm_operations.c native/operations.c native/options.c
  native/overlap.c native/packing.c native/shapes.c native/weight_operations.c native/weights.c
  native/workspace.c)
set_target_properties(tokstep_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
  LINKER_LANGUAGE C CUDA_RUNTIME_LIBRARY None)
target_compile_definitions(tokstep_python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_include_directories(tokstep_python SYSTEM PRIVATE ${dlpack_include})
target_link_libraries(tokstep_python PRIVATE tokstep_static Python::Module)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Exporting the static CUDA runtime would let it be mixed up with PyTorch's.
  target_link_options(tokstep_python PRIVATE LINKER:--exclude-libs,ALL)
endif()
if(TOKSTEP_WITH_CUDA)
  target_compile_definitions(tokstep_python PRIVATE TOKSTEP_WITH_CUDA)
  target_include_directories(tokstep_python SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

install(TARGETS tokstep_python LIBRARY DESTINATION tokstep COMPONENT python EXCLUDE_FROM_ALL)

# Makes BUILD/python/tokstep importable, with links to the sources, so that edits need no build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tokstep)
set_target_properties(tokstep_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT SKBUILD)
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tokstep tokstep/*.py*)
  foreach(module IN LISTS modules ITEMS py.typed)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tokstep/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
