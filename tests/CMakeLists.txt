find_package(GTest REQUIRED)
include(GoogleTest)

# These need no compiler, so ThreadSanitizer's build is a small one.
set(runtime_sources ${CMAKE_CURRENT_SOURCE_DIR}/runtime/threads_test.cpp
                    ${CMAKE_CURRENT_SOURCE_DIR}/generation/engine_test.cpp)
add_executable(tenon_thread_tests ${runtime_sources})
target_link_libraries(tenon_thread_tests PRIVATE tenon_generation GTest::gtest_main)
target_compile_definitions(tenon_thread_tests PRIVATE
                           STORED_FILE="${CMAKE_CURRENT_SOURCE_DIR}/format/version_1.model")
gtest_discover_tests(tenon_thread_tests DISCOVERY_MODE PRE_TEST)
if(NOT TENON_BUILD_COMPILER)
  return()
endif()

set(gpu_sources ${CMAKE_CURRENT_SOURCE_DIR}/cuda/interface_test.cpp)
if(TENON_BUILD_PYTHON)  # Most tests that use it are in Python.
  add_subdirectory(cuda_simulator)
  add_executable(tenon_gpu_tests ${gpu_sources})
  target_link_libraries(tenon_gpu_tests PRIVATE tenon_runtime cuda_simulator GTest::gtest_main)
  target_link_options(tenon_gpu_tests PRIVATE LINKER:--no-as-needed)
  target_compile_definitions(tenon_gpu_tests PRIVATE
                             STORED_FILE="${CMAKE_CURRENT_SOURCE_DIR}/format/version_2.model")
  gtest_discover_tests(tenon_gpu_tests DISCOVERY_MODE PRE_TEST)
endif()

if(TENON_BUILD_PYTHON)  # A Python test runs it. It replaces malloc, as a sanitizer would.
  add_executable(tenon_counted_runs runtime/counted_runs.c)
  target_link_libraries(tenon_counted_runs PRIVATE tenon_runtime)
endif()

find_library(RAPIDCHECK rapidcheck REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(REMOVE_ITEM sources ${runtime_sources} ${gpu_sources})
add_executable(tenon_tests harness.cpp ${sources})
target_include_directories(tenon_tests PRIVATE .)
target_link_libraries(tenon_tests PRIVATE tenon_cli GTest::gtest_main ${RAPIDCHECK})
gtest_discover_tests(tenon_tests DISCOVERY_MODE PRE_TEST TEST_FILTER -OnAGpu.*
                     PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
if(TARGET cuda_simulator)
  add_test(NAME OnAGpu COMMAND tenon_tests --gtest_filter=OnAGpu.*)
  set_tests_properties(OnAGpu PROPERTIES FAIL_REGULAR_EXPRESSION SKIPPED
                       ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_simulator>)
endif()

# Without libFuzzer they are only compiled, which keeps them from rotting.
foreach(reader onnx text npy gguf safetensors)
  if(TENON_BUILD_FUZZERS)
    add_executable(fuzz_${reader} fuzz/${reader}.cpp)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${reader} OBJECT fuzz/${reader}.cpp)
  endif()
endforeach()
foreach(reader onnx text npy)
  target_link_libraries(fuzz_${reader} PRIVATE tenon_cli)
endforeach()
# These need no graph, and so build in a fraction of the time.
set(readers config config_rotary decoder gguf gguf_decoder rotary safetensors settings weights)
list(TRANSFORM readers REPLACE .+ ${PROJECT_SOURCE_DIR}/src/frontends/language/\\0.cpp)
if(TENON_BUILD_FUZZERS)
  add_library(language_readers STATIC ${readers})
  target_link_libraries(language_readers PUBLIC tenon_support)
else()
  add_library(language_readers ALIAS tenon_frontends)
endif()
foreach(reader gguf safetensors)
  target_link_libraries(fuzz_${reader} PRIVATE language_readers)
endforeach()
