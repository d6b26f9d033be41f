# Everything here comes from the system packages that scripts/install-packages.sh installs.

function(tenon_require variable what)
  if(NOT ${variable})
    message(FATAL_ERROR "${what} was not found. Install the build's system packages with "
                        "scripts/install-packages.sh, which is in the source tree.")
  endif()
endfunction()

find_package(Threads REQUIRED)

find_program(LLVM_CONFIG llvm-config-19)
tenon_require(LLVM_CONFIG "LLVM 19")
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${LLVM_CONFIG} --libfiles OUTPUT_VARIABLE llvm_library
                OUTPUT_STRIP_TRAILING_WHITESPACE)
add_library(llvm INTERFACE IMPORTED)
target_include_directories(llvm INTERFACE ${llvm_headers})
target_link_libraries(llvm INTERFACE ${llvm_library})

find_program(FLATC flatc)
tenon_require(FLATC "The FlatBuffers compiler")

find_package(fmt QUIET)
tenon_require(fmt_FOUND "fmt")

foreach(header protozero/pbf_reader.hpp flatbuffers/flatbuffers.h xxhash.h CLI/CLI.hpp
               nlohmann/json.hpp)
  string(MAKE_C_IDENTIFIER "HEADER_${header}" found)
  find_path(${found} ${header})
  tenon_require(${found} ${header})
endforeach()
