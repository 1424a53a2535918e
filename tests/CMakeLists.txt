find_package(GTest REQUIRED)
include(GoogleTest)

add_library(probe_env MODULE probe_env.cc)
target_link_libraries(probe_env PRIVATE envring_proto)
add_library(puck MODULE ../examples/plugin/puck.cc)
target_link_libraries(puck PRIVATE envring_proto)
add_library(count_allocations SHARED count_allocations.cc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS shared/*.cc server/*.cc client/*.cc)
add_executable(envring_tests ${sources})
target_link_libraries(envring_tests PRIVATE envring::client envring_session envring_native envring_daemon
                                            GTest::gtest_main GTest::gmock)
target_compile_definitions(envring_tests PRIVATE
  PROBE_ENV="$<TARGET_FILE:probe_env>" COUNT_ALLOCATIONS="$<TARGET_FILE:count_allocations>"
  SERVER="$<TARGET_FILE:envring-server>")
# GoogleMock's headers take longer to compile than the tests do.
set_target_properties(envring_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(envring_tests probe_env count_allocations)

# The sanitizers have allocators of their own, which the counter cannot stand in front of. A report
# from a worker or the server does not change the test's exit status, so its text fails the test.
if(ENVRING_SANITIZE)
  set(filter "-Allocations.*")
else()
  set(filter "*")
endif()
gtest_discover_tests(envring_tests DISCOVERY_MODE PRE_TEST TEST_FILTER ${filter}
                     PROPERTIES FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")

add_subdirectory(fuzz)

# For clang-tidy. tests/install builds it, against an installed copy.
add_library(examples OBJECT EXCLUDE_FROM_ALL ../examples/ars/ars.cc)
target_link_libraries(examples PRIVATE envring::client)
