# The wheel's layout. The package's folder lib/ has the library and its two programs.

set(library_folder tilewright/lib)
set_target_properties(packaged_library packaged_command packaged_worker PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS packaged_library packaged_command packaged_worker DESTINATION ${library_folder})
install(PROGRAMS tools/launch_command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tilewright)

# LLVM needs a newer libstdc++ than most systems have, so each file has a hidden one of its own.
foreach(target packaged_library packaged_command packaged_worker _native)
  target_link_options(${target} PRIVATE -static-libstdc++ -pthread)
endforeach()
if(HAVE_MOLD)  # One copy of equal functions saves a megabyte.
  target_link_options(packaged_library PRIVATE LINKER:--icf=all)
endif()
# Exceptions pass between the library and the extension, which must agree on those in flight.
foreach(name __cxa_get_globals __cxa_get_globals_fast)
  target_link_options(packaged_library PRIVATE LINKER:--defsym=__wrap_${name}=${name})
  target_link_options(_native PRIVATE LINKER:--wrap=${name})
endforeach()

# Of what is linked in or bundled. SQLite and GCC's libraries ask for no notice.
if(TILEWRIGHT_TOOLCHAIN)
  foreach(name llvmdev lld cli11 fmt nlohmann_json libzip bzip2 openssl zstd)
    install(DIRECTORY ${TILEWRIGHT_TOOLCHAIN}/licences/${name} DESTINATION ${library_folder}/licences)
  endforeach()
endif()
get_directory_property(nanobind DIRECTORY python DEFINITION nanobind_ROOT)
file(GLOB notice ${nanobind}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notice} DESTINATION ${library_folder}/licences/nanobind)
# Its licence is at its top.
install(FILES ${nanobind}/../ext/robin_map/include/tsl/robin_growth_policy.h
        DESTINATION ${library_folder}/licences/robin_map)
