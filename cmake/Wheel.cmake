# The wheel's layout. The package's folder lib/ has the library, all that it loads and the worker.

set(library_folder tilewright/lib)
set_target_properties(packaged_library packaged_worker PROPERTIES INSTALL_RPATH $ORIGIN)
# An RPATH, for the same reason as the extension's.
target_link_options(packaged_library PRIVATE LINKER:--disable-new-dtags)
install(TARGETS packaged_library packaged_worker DESTINATION ${library_folder})

# The command lies with the scripts, and looks for the package wherever pip may have put that.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
set(places lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages .)
list(TRANSFORM places REPLACE "(.+)" "$ORIGIN/../\\1/${library_folder}")
set_target_properties(packaged_command PROPERTIES INSTALL_RPATH "${places}")
install(TARGETS packaged_command DESTINATION ${SKBUILD_SCRIPTS_DIR})

find_program(PATCHELF patchelf REQUIRED)
install(CODE "
  execute_process(
    COMMAND \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/scripts/bundle.py\" \"${PATCHELF}\"
            \"\${CMAKE_INSTALL_PREFIX}/${library_folder}/libtilewright.so\"
            \"\${CMAKE_INSTALL_PREFIX}/tilewright/$<TARGET_FILE_NAME:_native>\"
    COMMAND_ERROR_IS_FATAL ANY)")
