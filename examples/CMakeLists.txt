add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE Tenon::runtime)
set_target_properties(classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
