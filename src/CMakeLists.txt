# Each folder is one library, and may include only the folders that it links.
# tests/test_layers.py holds the sources to that.
function(tenon_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main.cpp$")
  add_library(tenon_${name} STATIC ${sources})
  target_include_directories(tenon_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                  ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN PREPEND tenon_ OUTPUT_VARIABLE layers_below)
  target_link_libraries(tenon_${name} PUBLIC ${layers_below})
  if(TENON_BUILD_FUZZERS)  # it halves the time of that build, which no linter reads
    target_precompile_headers(tenon_${name} PUBLIC
      $<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/cmake/standard_headers.h>)
  endif()
endfunction()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)

tenon_library(support)
tenon_library(format support)
tenon_library(runtime format)
tenon_library(generation runtime)
target_link_libraries(tenon_support PUBLIC ${fmt_library} Threads::Threads)
target_link_libraries(tenon_runtime PUBLIC ${CMAKE_DL_LIBS})
target_include_directories(tenon_runtime SYSTEM PRIVATE ${MPICH_INCLUDE})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(support/wide_hash.cpp PROPERTIES COMPILE_OPTIONS -mavx2
                                                               SKIP_PRECOMPILE_HEADERS ON)
endif()
if(RE2_FOUND)
  target_link_libraries(tenon_runtime PUBLIC ${RE2_LINK_LIBRARIES})
  set_source_files_properties(runtime/host/builtin.cpp runtime/host/patterns.cpp
                              PROPERTIES COMPILE_DEFINITIONS TENON_HAS_RE2)
endif()

set(schema ${CMAKE_CURRENT_SOURCE_DIR}/format/plan.fbs)
add_custom_command(
  OUTPUT ${generated}/format/plan_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api -o ${generated}/format ${schema}
  DEPENDS ${schema})
target_sources(tenon_format PRIVATE ${generated}/format/plan_generated.h)
target_include_directories(tenon_format SYSTEM PUBLIC ${generated})

# A plugin shares C++ objects with Tenon, so both must come from the same public headers.
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})
foreach(header ${public_headers})
  file(READ ${header} text)
  string(SHA1 digest "${digest}${text}")
endforeach()
string(SUBSTRING ${digest} 0 8 digest)
set_source_files_properties(support/plugin_interface.cpp PROPERTIES COMPILE_DEFINITIONS
                            TENON_PLUGIN_INTERFACE="${PROJECT_VERSION}+${digest}")

if(NOT TENON_BUILD_COMPILER)
  return()
endif()

tenon_library(ir support)
tenon_library(ops ir)
tenon_library(frontends ops)
tenon_library(rewrite ops)
tenon_library(passes ops)
tenon_library(memory ir)
tenon_library(codegen ops format)
tenon_library(backends rewrite passes codegen runtime)
tenon_library(compiler frontends backends memory)
tenon_library(cli compiler)
target_link_libraries(tenon_frontends PUBLIC ${RE2_LINK_LIBRARIES} utf8proc)
target_link_libraries(tenon_cli PUBLIC minizip)
target_link_libraries(tenon_codegen PUBLIC llvm)
set_source_files_properties(codegen/linker.cpp PROPERTIES COMPILE_OPTIONS -fno-rtti
                                                          SKIP_PRECOMPILE_HEADERS ON)

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS *.cpp *.h *.inc *.fbs)
add_custom_command(
  OUTPUT ${generated}/build_id.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLLVM_VERSION=${llvm_version}
          -DOUTPUT=${generated}/build_id.cpp -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake
  DEPENDS ${all_sources} ${public_headers})
target_sources(tenon_compiler PRIVATE ${generated}/build_id.cpp)

# A plugin carries its own copy of the code behind the public headers, which keeps no global state.
# So it needs no symbol from the program that loads it, be that Python, the command or a bare runtime.
add_library(tenon_plugin STATIC $<TARGET_OBJECTS:tenon_support> $<TARGET_OBJECTS:tenon_ir>
                                $<TARGET_OBJECTS:tenon_ops> $<TARGET_OBJECTS:tenon_rewrite>)
add_library(Tenon::plugin ALIAS tenon_plugin)
set_target_properties(tenon_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(tenon_plugin INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tenon_plugin INTERFACE cxx_std_20)
target_link_libraries(tenon_plugin INTERFACE -lfmt)
target_link_options(tenon_plugin INTERFACE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

add_executable(tenon cli/main.cpp)
target_link_libraries(tenon PRIVATE tenon_cli)
target_compile_definitions(tenon PRIVATE TENON_VERSION="${PROJECT_VERSION}")
