# Parsing the standard library is most of the time of compiling a file, so it is done once for each
# level of optimisation. The project's own headers stay out: an edit to one would rebuild everything.
function(tw_precompiled_headers name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF EXCLUDE_FROM_ALL ON)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <cmath> <deque> <functional>
                            <map> <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <string>
                            <unordered_map> <variant> <vector> <fmt/format.h>)
endfunction()

tw_precompiled_headers(headers)

# Builds the folder src/<name> as the static library tw_<name>.
function(tw_layer name)
  cmake_parse_arguments(ARG "" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cc src/${name}/*.[ch])
  add_library(tw_${name} STATIC ${sources})
  set_target_properties(tw_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(tw_${name} PUBLIC src include)
  if(NOT name STREQUAL runtime)  # Most of it is C.
    target_precompile_headers(tw_${name} REUSE_FROM headers)
  endif()
  list(TRANSFORM ARG_USES PREPEND tw_)
  target_link_libraries(tw_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY TW_LAYERS tw_${name})
  set_property(GLOBAL APPEND PROPERTY TW_LIBRARIES ${ARG_LIBRARIES})
endfunction()
