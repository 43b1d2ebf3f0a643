# The package `tilewright`. It can be imported from <build>/python without being installed.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS tilewright/*.py tilewright/*.pyi tilewright/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE tw_api Python::NumPy)
target_compile_definitions(_native PRIVATE TW_VERSION="${PROJECT_VERSION}")
# Only the entry point is exported, so that nothing here clashes with another extension.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
target_link_options(_native PRIVATE LINKER:--version-script=${exports})
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} LINK_DEPENDS ${exports}
                                         INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  # The package has a worker of its own, since it cannot know where the commands were installed.
  install(TARGETS _native tilewright-worker DESTINATION tilewright)
endif()
