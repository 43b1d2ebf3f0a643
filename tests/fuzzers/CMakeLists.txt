option(TILEWRIGHT_LIBFUZZER "Link the readers' fuzzers; needs Clang" OFF)

# Without libFuzzer a harness is only compiled, which keeps it in step with the code.
function(tw_fuzzer reader)
  if(TILEWRIGHT_LIBFUZZER)
    add_executable(${reader}_fuzzer ${reader}_fuzzer.cc)
    target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${reader}_fuzzer OBJECT ${reader}_fuzzer.cc)
  endif()
  target_link_libraries(${reader}_fuzzer PRIVATE ${ARGN})
endfunction()

tw_fuzzer(kernel tw_front_lang)
tw_fuzzer(npy tw_runtime)
tw_fuzzer(trace tw_schedule)
tw_fuzzer(onnx tw_front_onnx)
