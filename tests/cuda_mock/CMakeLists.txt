# A CUDA driver and an NVRTC that run kernels on the host, for the Python tests.

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(mock_cuda SHARED ${sources})
target_include_directories(mock_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_link_libraries(mock_cuda PRIVATE ${CMAKE_DL_LIBS})
# Optimising <regex> takes longer than all its runs.
set_source_files_properties(nvrtc.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(ptx.cc PROPERTIES COMPILE_OPTIONS -O1)

# Kernels are compiled under these, which it finds beside itself.
configure_file(device.h device.h COPYONLY)
configure_file(machine.h machine.h COPYONLY)
