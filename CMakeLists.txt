cmake_minimum_required(VERSION 3.25)
project(Tilewright VERSION 0.1.0 LANGUAGES C CXX)

option(TILEWRIGHT_TESTS "Build the C++ tests" ON)
option(TILEWRIGHT_PYTHON "Build the Python package" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# A layer may include the layers that it uses, and whatever they may include.
tw_layer(support LIBRARIES fmt::fmt)
tw_layer(runtime USES support LIBRARIES Threads::Threads)
tw_layer(ir USES support)
tw_layer(arith USES ir)
tw_layer(target USES ir)
tw_layer(interp USES target runtime)
tw_layer(analysis USES arith)
tw_layer(lang USES analysis)
tw_layer(schedule USES lang target LIBRARIES nlohmann_json::nlohmann_json)
tw_layer(lower USES analysis target)
tw_layer(codegen USES lower runtime LIBRARIES tw::llvm)
tw_layer(search USES schedule lower LIBRARIES tw::xgboost)
tw_layer(tune USES search codegen interp LIBRARIES SQLite::SQLite3)
tw_layer(api USES tune lang LIBRARIES ${CMAKE_DL_LIBS})
tw_layer(cli USES api LIBRARIES nlohmann_json::nlohmann_json)

add_executable(tilewright-worker tools/worker_main.cc)
target_link_libraries(tilewright-worker PRIVATE tw_tune)
set_target_properties(tilewright-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Products.cmake)

if(TILEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
