# The package `tilewright`. It can be imported from <build>/python without being installed.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS tilewright/*.py tilewright/*.pyi tilewright/py.typed
     tilewright/torch)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
# What an installed package tells PyTorch, so that it finds the back end by its name.
set(about ${CMAKE_CURRENT_BINARY_DIR}/tilewright-${PROJECT_VERSION}.dist-info)
file(WRITE ${about}/METADATA "Metadata-Version: 2.1\nName: tilewright\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${about}/entry_points.txt "[torch_dynamo_backends]\ntilewright = tilewright.torch:backend\n")

tw_unity_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/native)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)

# Builds the extension module into `folder`, on `library`. Further arguments go to nanobind.
function(tw_extension target folder library)
  nanobind_add_module(${target} NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN} ${sources})
  target_link_libraries(${target} PRIVATE ${library} Python::NumPy)
  target_include_directories(${target} PRIVATE .)
  # Debian puts the headers of its own, older NumPy among Python's.
  target_include_directories(${target} SYSTEM BEFORE PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  target_compile_definitions(${target} PRIVATE TW_VERSION="${PROJECT_VERSION}")
  # Only the entry point is exported, so that nothing here clashes with another extension.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  # A RUNPATH would turn off the RPATH of a Python from conda. The system's older libstdc++ would
  # then be loaded, and conda's own extensions, such as PyTorch, could no longer be imported.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${folder}
                                             LINK_DEPENDS ${exports})
endfunction()

if(SKBUILD)
  tw_extension(_native ${package} "packaged_library;tw::fmt" STABLE_ABI)
  target_include_directories(_native PRIVATE $<TARGET_PROPERTY:tw_api,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _native DESTINATION tilewright)
else()
  tw_extension(_native ${package} tw_cli)
  # For `./dev pack`: it uses only Python's stable interface, and the package nanobind-backend.
  tw_extension(portable_native ${CMAKE_CURRENT_BINARY_DIR}/portable tw_cli
               BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11)
  set_target_properties(portable_native PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
endif()

get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^nanobind")
set_target_properties(${targets} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
