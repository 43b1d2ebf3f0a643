# What an export is made from, besides a kernel's own code: the runtime for each architecture, and
# the text of the C header. All of it is embedded in `export`, so exporting needs no other file.

set(core ${PROJECT_SOURCE_DIR}/src/runtime/core)
set(folder ${PROJECT_BINARY_DIR}/embedded)
file(MAKE_DIRECTORY ${folder})
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${core}/*.c)
file(GLOB_RECURSE core_headers CONFIGURE_DEPENDS ${core}/*.h)

# These flags are the same in every kind of build. They keep the code to the baseline of its
# architecture, and free of calls to anything but the shared C library.
set(flags -std=gnu11 -O2 -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections
          -fno-stack-protector -U_FORTIFY_SOURCE -Dpthread_atfork=tw_at_fork -nostdlib)
set(x86_64_flags -march=x86-64)
set(aarch64_flags -march=armv8-a -mno-outline-atomics)

# Before glibc 2.34, threads and dlopen have libraries of their own.
set(stubs libc.so.6 libpthread.so.0 libdl.so.2 libm.so.6)
list(TRANSFORM stubs REPLACE "\\..*" "" OUTPUT_VARIABLE libraries)

set(assembly "\t.section .note.GNU-stack, \"\", %progbits\n\t.section .rodata\n")
set(embedded_files)

# Defines the symbols tw_<name> and tw_<name>_end around the bytes of a file, or around none.
function(tw_embed name)
  set(start tw_${name})
  string(APPEND assembly "\t.globl ${start}, ${start}_end\n\t.hidden ${start}, ${start}_end\n"
                         "\t.balign 16\n${start}:\n")
  if(ARGN)
    string(APPEND assembly "\t.incbin \"${ARGN}\"\n")
    list(APPEND embedded_files ${ARGN})
  endif()
  string(APPEND assembly "${start}_end:\n")
  return(PROPAGATE assembly embedded_files)
endfunction()

tw_embed(api_h ${core}/export/api.h)
tw_embed(entries_h ${core}/export/entries.h)
tw_embed(call_entries_h ${core}/export/call_entries.h)
tw_embed(state_entries_h ${core}/export/state_entries.h)

foreach(architecture x86_64 aarch64)
  if(architecture STREQUAL CMAKE_SYSTEM_PROCESSOR)
    set(compiler ${CMAKE_C_COMPILER})
  else()
    find_program(${architecture}_compiler NAMES ${architecture}-linux-gnu-gcc
                 ${architecture}-conda-linux-gnu-gcc NAMES_PER_DIR)
    set(compiler ${${architecture}_compiler})
  endif()
  if(NOT compiler)
    message(STATUS "Without ${architecture}-linux-gnu-gcc, nothing can be exported for it")
    foreach(part runtime ${libraries})
      tw_embed(${architecture}_${part})
    endforeach()
    continue()
  endif()

  set(object ${folder}/${architecture}_runtime.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${core_sources} ${core_headers} VERBATIM
                     COMMAND ${compiler} ${flags} ${${architecture}_flags} -r ${core_sources}
                             -o ${object})
  tw_embed(${architecture}_runtime ${object})
  foreach(library soname IN ZIP_LISTS libraries stubs)
    set(stub ${folder}/${architecture}_${library}.so)
    add_custom_command(OUTPUT ${stub} VERBATIM
                       COMMAND ${compiler} -shared -nostdlib -s -Wl,-soname,${soname}
                               -Wl,-z,max-page-size=4096 -x c /dev/null -o ${stub})
    tw_embed(${architecture}_${library} ${stub})
  endforeach()
endforeach()

# It is assembled outside the compiler's cache, which does not see what `.incbin` reads.
file(CONFIGURE OUTPUT ${folder}/embedded.s CONTENT "${assembly}" @ONLY)
add_custom_command(OUTPUT ${folder}/embedded.o DEPENDS ${folder}/embedded.s ${embedded_files}
                   COMMAND ${CMAKE_C_COMPILER} -c ${folder}/embedded.s -o ${folder}/embedded.o
                   VERBATIM)
target_sources(tw_export PRIVATE ${folder}/embedded.o)
