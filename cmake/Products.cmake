# What users get: the C++ library, the command and, if asked for, the Python package.

add_library(tilewright::tilewright ALIAS tw_api)
target_compile_features(tw_api PUBLIC cxx_std_20)
# Whatever can tune needs the worker.
add_dependencies(tw_api tilewright-worker)

add_executable(tilewright tools/command_main.cc)
target_link_libraries(tilewright PRIVATE tw_cli)
target_compile_definitions(tw_cli PRIVATE TW_VERSION="${PROJECT_VERSION}")
set_target_properties(tilewright PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# No compile or call spends its time in these, and they are a fifth quicker to build so. Other
# compilers refuse headers that were precompiled at another level.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  foreach(layer front_operators front_onnx store export tune report cli)
    target_compile_options(tw_${layer} PRIVATE $<$<CONFIG:Release>:-O1>)
  endforeach()
endif()
# It runs once, and optimising CLI11 takes longer than compiling the rest of the layer.
set_source_files_properties(src/cli/arguments.cc PROPERTIES COMPILE_OPTIONS -O0
                                                            SKIP_PRECOMPILE_HEADERS ON)

if(TILEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Package.cmake)
