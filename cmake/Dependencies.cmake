# The libraries that Tilewright builds on.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(SQLite3 REQUIRED)

# CMake has renamed its own target for it.
add_library(tw::sqlite INTERFACE IMPORTED)
target_include_directories(tw::sqlite INTERFACE ${SQLite3_INCLUDE_DIRS})
target_link_libraries(tw::sqlite INTERFACE ${SQLite3_LIBRARIES})

add_library(tw::fmt INTERFACE IMPORTED)
if(TILEWRIGHT_TOOLCHAIN)  # Its libfmt needs a newer libstdc++ than most systems have.
  target_link_libraries(tw::fmt INTERFACE fmt::fmt-header-only)
else()
  target_link_libraries(tw::fmt INTERFACE fmt::fmt)
endif()
if(fmt_VERSION VERSION_GREATER_EQUAL 12)  # Keeps `format` in <fmt/core.h>.
  target_compile_definitions(tw::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()

# LLVM's own package file wants every optional tool installed, so its llvm-config is asked instead.
# The first of these versions is the one that schedules are measured with.
set(llvm_versions 19 20 21 22)

function(tw_is_known_llvm result program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version)
  string(REGEX MATCH "^[0-9]+" major "${version}")
  if(NOT major IN_LIST llvm_versions)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(tw_ask_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(words UNIX_COMMAND "${text}")
  set(${result} ${words} PARENT_SCOPE)
endfunction()

list(TRANSFORM llvm_versions PREPEND llvm-config- OUTPUT_VARIABLE names)
find_program(LLVM_CONFIG NAMES ${names} llvm-config NAMES_PER_DIR VALIDATOR tw_is_known_llvm)
if(NOT LLVM_CONFIG)
  list(JOIN llvm_versions ", " known)
  message(FATAL_ERROR "Tilewright needs one of LLVM ${known}; set LLVM_CONFIG to its llvm-config")
endif()
tw_ask_llvm(llvm_headers --includedir)
tw_ask_llvm(llvm_folder --libdir)
tw_ask_llvm(llvm_tools --bindir)
tw_ask_llvm(llvm_library --link-shared --libfiles)
add_library(tw::llvm INTERFACE IMPORTED)
target_include_directories(tw::llvm INTERFACE ${llvm_headers})
target_link_libraries(tw::llvm INTERFACE ${llvm_library})

# Its own package file wants its tools installed too.
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
add_library(tw::zip INTERFACE IMPORTED)
target_include_directories(tw::zip INTERFACE ${ZIP_INCLUDE_DIR})
target_link_libraries(tw::zip INTERFACE ${ZIP_LIBRARY})

# The linker of exports, of that same LLVM.
find_library(lld_elf lldELF PATHS ${llvm_folder} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(lld_common lldCommon PATHS ${llvm_folder} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(Z_LIBRARY z REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
add_library(tw::lld INTERFACE IMPORTED)
target_link_libraries(tw::lld INTERFACE ${lld_elf} ${lld_common} tw::llvm ${Z_LIBRARY} ${ZSTD_LIBRARY})
