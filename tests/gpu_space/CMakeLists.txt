add_executable(tw_sample_traces sample_traces.cc)
target_link_libraries(tw_sample_traces PRIVATE tw_search)
target_compile_options(tw_sample_traces PRIVATE -O0)
set_target_properties(tw_sample_traces PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${PROJECT_BINARY_DIR}/tests)
