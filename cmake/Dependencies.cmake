# Everything here comes from the system packages that scripts/install-packages.sh installs.

function(tenon_require variable what)
  if(NOT ${variable})
    message(FATAL_ERROR "${what} was not found. Install the build's system packages with "
                        "scripts/install-packages.sh, which is in the source tree.")
  endif()
endfunction()

function(tenon_require_headers)
  foreach(header ${ARGN})
    string(MAKE_C_IDENTIFIER "HEADER_${header}" found)
    find_path(${found} ${header})
    tenon_require(${found} ${header})
  endforeach()
endfunction()

function(tenon_ask_llvm variable)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
find_program(FLATC flatc)
tenon_require(FLATC "The FlatBuffers compiler")
tenon_require_headers(flatbuffers/flatbuffers.h xxhash.h fmt/core.h)

# Only the header: the runtime loads the library when a model needs it. What Tenon uses of it is the
# same on x86-64 and AArch64, so this machine's serves a cross build too.
find_path(MPICH_INCLUDE mpi_proto.h NO_CMAKE_FIND_ROOT_PATH
          PATH_SUFFIXES mpich ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/mpich)
tenon_require(MPICH_INCLUDE "MPICH")

# A runtime alone may do without it, and then refuses to load a model with a regular expression.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND (NOT CMAKE_CROSSCOMPILING OR DEFINED ENV{PKG_CONFIG_LIBDIR}))
  pkg_check_modules(RE2 QUIET re2)
endif()

if(NOT TENON_BUILD_COMPILER)
  # The runtime alone then needs no other library, and so cross-compiles anywhere.
  add_compile_definitions(FMT_HEADER_ONLY)
  return()
endif()

tenon_require(RE2_FOUND "RE2")
tenon_require_headers(utf8proc.h protozero/pbf_reader.hpp CLI/CLI.hpp nlohmann/json.hpp
                      minizip/unzip.h)
find_package(fmt QUIET)
tenon_require(fmt_FOUND "fmt")
set(fmt_library fmt::fmt)

find_program(LLVM_CONFIG llvm-config-19)
tenon_require(LLVM_CONFIG "LLVM 19")
tenon_ask_llvm(llvm_version --version)
tenon_ask_llvm(llvm_headers --includedir)
add_library(llvm INTERFACE IMPORTED)
target_include_directories(llvm INTERFACE ${llvm_headers})
if(TENON_STATIC_LLVM)
  tenon_ask_llvm(llvm_libraries --link-static --libfiles x86codegen aarch64codegen nvptxcodegen
                 passes runtimedyld bitwriter)
  target_link_libraries(llvm INTERFACE ${llvm_libraries} z zstd)
  target_link_options(llvm INTERFACE LINKER:--gc-sections LINKER:--as-needed)
else()
  tenon_ask_llvm(llvm_libraries --libfiles)
  target_link_libraries(llvm INTERFACE ${llvm_libraries})
endif()
