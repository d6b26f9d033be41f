add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE Tenon::runtime)
set_target_properties(classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(example_plugin MODULE example_plugin.cpp)
target_link_libraries(example_plugin PRIVATE Tenon::plugin)
set_target_properties(example_plugin PROPERTIES PREFIX "")
