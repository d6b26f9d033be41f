# It builds inside Tenon's tree, or on its own against an installed Tenon:
#
#     cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(TenonExamples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(Tenon REQUIRED)
endif()

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE Tenon::runtime)

add_executable(pipe pipe.c)
target_link_libraries(pipe PRIVATE Tenon::runtime)

if(TARGET Tenon::compiler)
  add_executable(compile_model compile_model.c)
  target_link_libraries(compile_model PRIVATE Tenon::compiler)

  add_executable(train train.cpp)
  target_link_libraries(train PRIVATE Tenon::compiler)

  add_library(example_plugin MODULE example_plugin.cpp)
  target_link_libraries(example_plugin PRIVATE Tenon::plugin)
  set_target_properties(example_plugin PROPERTIES PREFIX "")
endif()
