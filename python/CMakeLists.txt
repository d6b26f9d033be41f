find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS bindings/arrays.cpp bindings/module.cpp)
set_target_properties(nanobind-static PROPERTIES COMPILE_WARNING_AS_ERROR OFF)
target_link_libraries(_core PRIVATE tenon_compiler)
target_compile_definitions(_core PRIVATE TENON_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tenon)
  install(TARGETS tenon RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  # The build tree is importable: PYTHONPATH=build/dev/python.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/tenon)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenon tenon/*.py)
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
