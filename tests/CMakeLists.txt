find_package(GTest REQUIRED)
include(GoogleTest)

# Before glibc 2.34, these are libraries of their own.
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

include(CheckSymbolExists)
check_symbol_exists(mallinfo2 malloc.h HAVE_MALLINFO2)
if(NOT HAVE_MALLINFO2)  # Before glibc 2.33.
  add_compile_definitions(mallinfo2=mallinfo)
endif()

# Optimising the test macros would double the time of a build.
tw_precompiled_headers(test_headers)
target_precompile_headers(test_headers PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock)
target_compile_options(test_headers PRIVATE -O0)

function(tw_unoptimised target)
  # A program would otherwise get -fPIE, with which GCC passes over the precompiled headers.
  target_compile_options(${target} PRIVATE -O0 -fPIC)
  target_precompile_headers(${target} REUSE_FROM test_headers)
endfunction()

# Builds the tests in the folder <name> against the listed layers.
function(tw_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_executable(${name}_test ${sources})
  list(TRANSFORM ARGN PREPEND tw_ OUTPUT_VARIABLE layers)
  target_link_libraries(${name}_test PRIVATE ${layers} GTest::gmock GTest::gtest_main)
  target_include_directories(${name}_test PRIVATE .)
  # Tests run from the repository's root. Its path stays out of the flags, so clones share ccache.
  target_compile_definitions(${name}_test PRIVATE TW_SOURCE_DIR=".")
  tw_unoptimised(${name}_test)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

tw_tests(support support)
tw_tests(runtime runtime)
tw_tests(teams runtime)
add_library(teams_probes OBJECT teams/counted_stealing.c teams/offers.c)
target_include_directories(teams_probes PRIVATE ../src)
target_link_libraries(teams_test PRIVATE teams_probes)
foreach(name os_cpu os_allowed_cpus os_process_cpus os_confine_thread cache_domain within_quota
             thread_offer)
  target_link_options(teams_test PRIVATE LINKER:--wrap=tw_${name})
endforeach()
tw_tests(ir ir)
tw_tests(arith arith)
tw_tests(interp front_lang)
tw_tests(lang front_lang)
tw_tests(program front_lang)
tw_tests(analysis analysis)
tw_tests(lower rules)
tw_tests(codegen plan)
tw_tests(rules search plan)
tw_tests(search search)
tw_tests(tune tune)
add_dependencies(tune_test tilewright-worker)
tw_tests(plan tune)
tw_tests(api api)

add_executable(matmul_example ${PROJECT_SOURCE_DIR}/examples/matmul.cc)
target_link_libraries(matmul_example PRIVATE tw_api)
add_test(NAME api.example COMMAND matmul_example)
set_tests_properties(api.example PROPERTIES PASS_REGULAR_EXPRESSION "tuned: 128 .*by hand: 64"
                     ENVIRONMENT TILEWRIGHT_DB=${CMAKE_CURRENT_BINARY_DIR}/example.db)

# The tests build these with `cc` and an export. Here they get the linter.
file(READ data/export_v1/matmul.h header)
string(REPLACE matmul encoder header "${header}")
file(CONFIGURE OUTPUT exports/encoder.h CONTENT "${header}" @ONLY)
file(READ ../src/runtime/core/export/state_entries.h states)
string(REPLACE encoder decoder header "${header}")
string(REPLACE tw_export_ tw_decoder_ states "${states}")
file(CONFIGURE OUTPUT exports/decoder.h CONTENT "${header}${states}" @ONLY)
add_library(c_examples OBJECT ../examples/call_matmul.c ../examples/embed.c ../examples/generate.c)
target_include_directories(c_examples SYSTEM PRIVATE data/export_v1 ${CMAKE_CURRENT_BINARY_DIR}/exports)

if(TILEWRIGHT_DRIVER_TESTS)
  # `./dev` installs CUDA's headers into .venv.
  file(GLOB cuda_packages ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cu13/include)
  find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS ${cuda_packages} PATHS /usr/local/cuda/include REQUIRED)
  find_path(OPENCL_INCLUDE_DIR CL/cl.h REQUIRED)
  tw_tests(drivers tune)
  add_dependencies(drivers_test tilewright-worker)
  set_property(SOURCE api/plan_test.cc PROPERTY COMPILE_DEFINITIONS TW_WITH_OPENCL)
  target_include_directories(drivers_test SYSTEM PRIVATE ${CUDA_INCLUDE_DIR} ${OPENCL_INCLUDE_DIR})
  add_subdirectory(cuda_mock)
endif()

add_subdirectory(fuzzers)
add_subdirectory(differential)
tw_tests(foreign differential)
set_property(SOURCE foreign/harness.cc PROPERTY COMPILE_DEFINITIONS TW_LLC="${llvm_tools}/llc")
# The tests compile these themselves, for each machine. Here they get warnings and the linter.
add_library(foreign_support OBJECT foreign/amx_emulation.c foreign/driver.c foreign/x86_emulation.c)
target_include_directories(foreign_support PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_subdirectory(gpu_space)
