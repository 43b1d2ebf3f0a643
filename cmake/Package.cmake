# What is installed: one shared library with every layer and LLVM in it, and two programs that only
# call it. The build tree's own programs use the system's LLVM, which is far quicker to link.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${PROJECT_BINARY_DIR}/package)
set(back_ends X86 AArch64)
tw_ask_llvm(llvm_archives --link-static --libfiles ${back_ends} orcjit passes objcopy lto option)
list(FILTER llvm_archives EXCLUDE REGEX Polly)

# The linker names every back end, and Polly, for link-time optimisation, which is never asked of it.
tw_ask_llvm(absent --targets-built)
list(REMOVE_ITEM absent ${back_ends})
set(stubs "#include <stdlib.h>\nvoid _Z18getPollyPluginInfov(void) { abort(); }\n")
foreach(back_end IN LISTS absent)
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND stubs "void LLVMInitialize${back_end}${part}(void) {}\n")
  endforeach()
endforeach()
# Of all that LLVM calls, only this is newer than glibc 2.34. It names temporary files with it.
string(APPEND stubs "#include <stdint.h>\n#include <sys/random.h>\n"
       "uint32_t arc4random(void) { uint32_t bits = 0; return getrandom(&bits, 4, 0) < 0 ? 0 : bits; }\n")
file(CONFIGURE OUTPUT ${package_folder}/absent_back_ends.c CONTENT "${stubs}")

# The layers are compiled once, with hidden symbols. Here what library.map lists becomes visible.
get_property(layers GLOBAL PROPERTY TW_LAYERS)
get_property(libraries GLOBAL PROPERTY TW_LIBRARIES)
list(REMOVE_ITEM libraries tw::llvm tw::lld)
set(archives)
foreach(layer IN LISTS layers)
  list(APPEND archives ${package_folder}/${layer}.a)
  add_custom_command(
    OUTPUT ${package_folder}/${layer}.a
    COMMAND ${llvm_tools}/llvm-objcopy --wildcard --set-symbol-visibility=_ZN2tw*=protected
            --set-symbol-visibility=_ZNK2tw*=protected --set-symbol-visibility=tw_gpu_*=protected
            --set-symbol-visibility=_ZT[IV]N2tw3ops*=protected
            $<TARGET_FILE:${layer}> ${package_folder}/${layer}.a
    DEPENDS ${layer} VERBATIM)
endforeach()

set(exports ${PROJECT_SOURCE_DIR}/cmake/library.map)
add_library(packaged_library SHARED ${package_folder}/absent_back_ends.c ${archives})
target_link_libraries(packaged_library PRIVATE -Wl,--whole-archive ${archives} -Wl,--no-whole-archive
                      ${lld_elf} ${lld_common} ${llvm_archives}
                      ${libraries} ${Z_LIBRARY} ${ZSTD_LIBRARY})
target_link_options(packaged_library PRIVATE
                    LINKER:--version-script=${exports},--gc-sections,-z,defs -s)
target_include_directories(packaged_library INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(packaged_library INTERFACE cxx_std_20)
set_target_properties(packaged_library PROPERTIES OUTPUT_NAME tilewright EXPORT_NAME tilewright
                      LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${package_folder}
                      LINK_DEPENDS ${exports} EXPORT_COMPILE_COMMANDS OFF)

# Builds the program `name` from tools/<role>_main.cc.
function(tw_packaged_program role name)
  add_executable(packaged_${role} tools/${role}_main.cc)
  target_include_directories(packaged_${role} PRIVATE src include)
  target_link_libraries(packaged_${role} PRIVATE packaged_library)
  set_target_properties(packaged_${role} PROPERTIES OUTPUT_NAME ${name} EXPORT_COMPILE_COMMANDS OFF
                        RUNTIME_OUTPUT_DIRECTORY ${package_folder})
endfunction()

tw_packaged_program(command tilewright)
tw_packaged_program(worker tilewright-worker)

if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()

# Before 1.0, only a patch release keeps the binary interface.
set_target_properties(packaged_library PROPERTIES VERSION ${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(TILEWRIGHT_TOOLCHAIN)  # Its linker seeks what a library needs only under its own system root.
  target_link_options(packaged_library INTERFACE LINKER:-rpath-link,${TILEWRIGHT_TOOLCHAIN}/lib)
endif()
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(packaged_command packaged_worker PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tilewright)
write_basic_package_version_file(${package_folder}/TilewrightConfigVersion.cmake
                                 COMPATIBILITY SameMinorVersion)
install(TARGETS packaged_command packaged_worker)
install(TARGETS packaged_library EXPORT Tilewright)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT Tilewright FILE TilewrightConfig.cmake NAMESPACE tilewright:: DESTINATION ${config_folder})
install(FILES ${package_folder}/TilewrightConfigVersion.cmake DESTINATION ${config_folder})
