add_library(tw_differential STATIC data.cc draw_hazard.cc draw_product.cc draw_program.cc draw_update.cc drawer.cc
                                   examine.cc
                                   gpu_steps.cc program.cc simulator.cc steps.cc trial.cc)
target_sources(tw_differential PRIVATE demand.cc examine_checks.cc)
target_include_directories(tw_differential PUBLIC ..)
target_link_libraries(tw_differential PUBLIC tw_search tw_plan)

add_executable(differential_test differential_test.cc gpu_launch_test.cc gpu_threads_test.cc
                                 gpu_tiles_test.cc)
target_sources(differential_test PRIVATE checks_test.cc print_test.cc)
target_link_libraries(differential_test PRIVATE tw_differential GTest::gmock GTest::gtest_main)
gtest_discover_tests(differential_test TEST_PREFIX differential. DISCOVERY_MODE PRE_TEST)

add_executable(tw_fuzz fuzz.cc)
target_link_libraries(tw_fuzz PRIVATE tw_differential)

set_target_properties(differential_test tw_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                           ${PROJECT_BINARY_DIR}/tests)
# The time goes to the compiler under test and to the simulator, not to the rest of this code.
foreach(target tw_differential differential_test tw_fuzz)
  tw_unoptimised(${target})
  target_link_libraries(${target} PRIVATE GTest::gmock)
endforeach()
set_source_files_properties(simulator.cc PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
