# The libraries that users link, and `cmake --install`. Inside the tree each folder of src/ is a
# static library; these two shared ones hold them all.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

function(tenon_shared_library name)
  set(target tenon_shared_${name})
  add_library(${target} SHARED)
  foreach(layer ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:tenon_${layer}>)
  endforeach()
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_libraries(${target} PRIVATE ${fmt_library} ${RE2_LINK_LIBRARIES} Threads::Threads
                                          ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME tenon_${name}
    EXPORT_NAME ${name}
    LINKER_LANGUAGE CXX
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH $ORIGIN)
  add_library(Tenon::${name} ALIAS ${target})
  install(TARGETS ${target} EXPORT Tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

tenon_shared_library(runtime support format runtime generation)
if(TENON_BUILD_COMPILER)
  tenon_shared_library(compiler ir ops frontends rewrite passes memory codegen backends compiler)
  target_link_libraries(tenon_shared_compiler PUBLIC tenon_shared_runtime PRIVATE llvm utf8proc)
  install(TARGETS tenon_plugin EXPORT Tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS tenon)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tenon)
write_basic_package_version_file(TenonConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT Tenon NAMESPACE Tenon:: FILE TenonConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/TenonConfigVersion.cmake DESTINATION ${package_folder})
