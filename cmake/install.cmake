# Install rules. The CMake package and the pkg-config file find the rest relative to themselves, so
# an installed tree can be moved.
include(CMakePackageConfigHelpers)

# The static library's dependencies as linker flags, which unlike paths suit another machine too.
get_target_property(dependencies tokstep_static LINK_LIBRARIES)
list(FILTER dependencies EXCLUDE REGEX "^::@") # CMake's marks for links made in another directory
set(private_flags "")
foreach(dependency IN LISTS dependencies)
  if(IS_ABSOLUTE "${dependency}")
    cmake_path(GET dependency PARENT_PATH directory)
    cmake_path(GET dependency STEM dependency)
    string(REGEX REPLACE "^lib" "" dependency "${dependency}")
    if(NOT directory IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
      list(APPEND private_flags "-L${directory}")
    endif()
  endif()
  string(REGEX REPLACE "^([^-].*)" "-l\\1" dependency "${dependency}")
  list(APPEND private_flags "${dependency}")
endforeach()
list(TRANSFORM dependencies REPLACE ".+" "$<BUILD_INTERFACE:$<LINK_ONLY:\\0>>" OUTPUT_VARIABLE built)
list(TRANSFORM private_flags REPLACE ".+" "$<INSTALL_INTERFACE:\\0>" OUTPUT_VARIABLE installed)
set_property(TARGET tokstep_static PROPERTY INTERFACE_LINK_LIBRARIES ${built} ${installed})

install(TARGETS tokstep tokstep_static EXPORT tokstep)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tokstep TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
if(TOKSTEP_CLI)
  install(TARGETS tokstep_cli)
endif()

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tokstep)
install(EXPORT tokstep NAMESPACE tokstep:: FILE tokstep-targets.cmake
  DESTINATION ${package_directory})
write_basic_package_version_file(tokstep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/tokstep-config.cmake
  ${PROJECT_BINARY_DIR}/tokstep-config-version.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH pc_includedir
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN private_flags " " pc_private_libs)
configure_file(${CMAKE_CURRENT_LIST_DIR}/tokstep.pc.in tokstep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tokstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
