find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS bindings/arrays.cpp bindings/dlpack.cpp
                    bindings/generation.cpp bindings/gpu.cpp bindings/memory.cpp bindings/module.cpp
                    bindings/shutdown.cpp)
nanobind_add_module(_compiler NOMINSIZE NB_SUPPRESS_WARNINGS bindings/builder.cpp
                    bindings/compiler.cpp bindings/shutdown.cpp bindings/summary.cpp)
set_target_properties(nanobind-static PROPERTIES COMPILE_WARNING_AS_ERROR OFF)
target_link_libraries(_core PRIVATE tenon_generation)
target_link_libraries(_compiler PRIVATE tenon_compiler)
target_compile_definitions(_core PRIVATE TENON_VERSION="${PROJECT_VERSION}")
foreach(module _core _compiler)
  target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)
endforeach()

if(SKBUILD)
  install(TARGETS _core _compiler LIBRARY DESTINATION tenon)
  install(TARGETS tenon RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  # What plugins are built against; tenon.plugin_flags names these paths.
  install(TARGETS tenon_plugin ARCHIVE DESTINATION tenon/lib)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION tenon)
else()
  # The build tree is importable: PYTHONPATH=build/dev/python.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/tenon)
  set_target_properties(_core _compiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  set_target_properties(tenon_plugin PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${package}/lib)
  add_dependencies(_core tenon_plugin)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenon tenon/*.py)
  foreach(module ${modules} language ort pytorch)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  configure_file(tenon-language.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tenon-language @ONLY)
  # The entry point of pyproject.toml, by which torch.compile finds the backend.
  file(WRITE ${package}.dist-info/METADATA "Name: tenon\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${package}.dist-info/entry_points.txt
       "[torch_dynamo_backends]\ntenon = tenon.pytorch:backend\n")
endif()
