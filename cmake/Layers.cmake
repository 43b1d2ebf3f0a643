# Parsing the standard library is most of the time of compiling a file, so it is done once for each
# level of optimisation. The project's own headers stay out: an edit to one would rebuild everything.
function(tw_precompiled_headers name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF EXCLUDE_FROM_ALL ON)
  target_link_libraries(${name} PRIVATE tw::fmt)
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <cmath> <deque> <functional>
                            <map> <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <string>
                            <unordered_map> <variant> <vector> <fmt/format.h>)
endfunction()

tw_precompiled_headers(headers)

# Gives, for each of the folders, one source that includes all of its own. Their templates are then
# instantiated once, which saves over half of the time. So private names differ within a folder.
# The paths are relative to `base`, an include folder, so that clones share the compiler's cache.
function(tw_unity_sources result base)
  set(units)
  foreach(folder IN LISTS ARGN)
    file(GLOB parts RELATIVE ${base} CONFIGURE_DEPENDS ${folder}/*.cc)
    list(REMOVE_ITEM parts ${TW_COMPILED_APART})
    list(TRANSFORM parts REPLACE ".+" "#include \"\\0\"\n")
    list(JOIN parts "" text)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${folder})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/unity/${name}.cc CONTENT "${text}")
    list(APPEND units ${PROJECT_BINARY_DIR}/unity/${name}.cc)
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()

# Builds the folder src/<path> as a static library: tw_ir, tw_front_onnx. It takes in the folders
# below it, unless it is FLAT and they are layers of their own.
function(tw_layer path)
  cmake_parse_arguments(ARG "FLAT" "" "USES;LIBRARIES" ${ARGN})
  string(REPLACE / _ name ${path})
  if(ARG_FLAT)
    file(GLOB files CONFIGURE_DEPENDS src/${path}/*.cc)
  else()
    file(GLOB_RECURSE files CONFIGURE_DEPENDS src/${path}/*.cc)
  endif()
  list(TRANSFORM files REPLACE "/[^/]+$" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  tw_unity_sources(units ${PROJECT_SOURCE_DIR}/src ${folders})
  file(GLOB_RECURSE plain_c CONFIGURE_DEPENDS src/${path}/*.[ch])
  list(REMOVE_ITEM plain_c ${TW_ONLY_IN_EXPORTS})
  add_library(tw_${name} STATIC ${units} ${plain_c})
  set_target_properties(tw_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(tw_${name} PUBLIC src include)
  if(NOT name STREQUAL runtime)  # Most of it is C.
    target_precompile_headers(tw_${name} REUSE_FROM headers)
  endif()
  list(TRANSFORM ARG_USES PREPEND tw_)
  list(TRANSFORM ARG_USES REPLACE / _)
  target_link_libraries(tw_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY TW_LAYERS tw_${name})
  set_property(GLOBAL APPEND PROPERTY TW_LIBRARIES ${ARG_LIBRARIES})
endfunction()
