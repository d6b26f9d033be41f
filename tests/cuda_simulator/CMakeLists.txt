# A stand-in for NVIDIA's driver. It shares no code with Tenon.
file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp machine/*.cpp ptx/*.cpp)
add_library(cuda_simulator SHARED ${sources})
target_include_directories(cuda_simulator PRIVATE .)
set_target_properties(cuda_simulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 CXX_VISIBILITY_PRESET hidden
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-simulator)
# It runs whole models, so it is optimised in every build. Registers are untyped, integers wrap, and
# a product and a sum are fused only where the PTX says so.
target_compile_options(cuda_simulator PRIVATE -O2 -U_GLIBCXX_ASSERTIONS -fno-strict-aliasing -fwrapv
                                              -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(cuda_simulator PRIVATE -march=x86-64-v3)
endif()
