find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(tenon_tests harness.cpp ${sources})
target_include_directories(tenon_tests PRIVATE .)
target_link_libraries(tenon_tests PRIVATE tenon_cli GTest::gtest_main ${RAPIDCHECK})
gtest_discover_tests(tenon_tests DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
