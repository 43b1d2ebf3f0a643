# The libraries that Tilewright builds on.

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(SQLite3 REQUIRED)

# LLVM's own package file wants every optional tool installed; only the library is needed.
find_path(LLVM_INCLUDE_DIR llvm/IR/IRBuilder.h HINTS /usr/lib/llvm-19/include REQUIRED)
find_library(LLVM_LIBRARY LLVM-19 HINTS /usr/lib/llvm-19/lib REQUIRED)
add_library(tw::llvm INTERFACE IMPORTED)
target_include_directories(tw::llvm INTERFACE ${LLVM_INCLUDE_DIR})
target_link_libraries(tw::llvm INTERFACE ${LLVM_LIBRARY})

# Only headers.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
add_library(tw::protozero INTERFACE IMPORTED)
target_include_directories(tw::protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})

# Its own package file wants its tools installed too.
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
add_library(tw::zip INTERFACE IMPORTED)
target_include_directories(tw::zip INTERFACE ${ZIP_INCLUDE_DIR})
target_link_libraries(tw::zip INTERFACE ${ZIP_LIBRARY})

# The linker of exports.
find_library(LLD_ELF_LIBRARY lldELF HINTS /usr/lib/llvm-19/lib REQUIRED)
find_library(LLD_COMMON_LIBRARY lldCommon HINTS /usr/lib/llvm-19/lib REQUIRED)
find_library(Z_LIBRARY z REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
add_library(tw::lld INTERFACE IMPORTED)
target_link_libraries(tw::lld INTERFACE ${LLD_ELF_LIBRARY} ${LLD_COMMON_LIBRARY} tw::llvm
                                        ${Z_LIBRARY} ${ZSTD_LIBRARY})
