file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(HEADRACE_HAS_URING)
  list(FILTER sources EXCLUDE REGEX /storage/ring_absent.c$)
else()
  list(FILTER sources EXCLUDE REGEX /storage/ring.c$)
endif()
add_library(headrace_objects OBJECT ${sources})
target_include_directories(headrace_objects PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(headrace_objects SYSTEM PUBLIC ${HEADRACE_CUDA_INCLUDE_DIR}
  ${HEADRACE_CUFILE_INCLUDE_DIR} ${HEADRACE_NVTX_INCLUDE_DIR} ${HEADRACE_JSON_INCLUDE_DIR}
  ${HEADRACE_CURL_INCLUDE_DIR} ${codec_include_dirs})
if(HEADRACE_HAS_URING)
  target_include_directories(headrace_objects SYSTEM PUBLIC ${HEADRACE_URING_INCLUDE_DIR})
endif()

# Its vectors crawl unless they are kept in registers, which the sanitizers' builds would not do.
set_source_files_properties(remote/stores/s3/md5.c PROPERTIES COMPILE_OPTIONS -O2)
# Their loops need unrolling and vectors.
set_source_files_properties(codec/packed/decode.c codec/packed/encode.c codec/packed/planes.c
                            PROPERTIES COMPILE_OPTIONS "-O3;-funroll-loops")

include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)
embed_kernels(gpu/gather.cu gpu/scatter.c gpu/gather.h)
file(GLOB parsers CONFIGURE_DEPENDS formats/csv/parse/*.h parse/*.h)
embed_kernels(formats/csv/kernels.cu formats/csv/gpu_engine.c formats/csv/kernels.h base/portable.h base/utf8.h
              table/type.h ${parsers})
embed_kernels(decode/copies.cu decode/on_gpu.c decode/copies.h base/portable.h gpu/bits.cuh gpu/block.cuh)
# A codec's kernels are in a .cu file, and what launches them in the .c file of that name.
file(GLOB codec_kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} codec/*/*.cu)
foreach(kernels ${codec_kernels})
  cmake_path(REPLACE_EXTENSION kernels .c OUTPUT_VARIABLE launcher)
  cmake_path(GET kernels PARENT_PATH folder)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cuh codec/gpu/*.cuh)
  embed_kernels(${kernels} ${launcher} ${headers} base/portable.h codec/coded.h codec/hadoop.h
                gpu/bits.cuh gpu/block.cuh)
endforeach()
# The same for task kernels, but that .c file also compiles them for the host.
file(GLOB task_kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} columnar/*.cu
     filter/*.cu formats/orc/*.cu formats/parquet/*.cu)
foreach(kernels ${task_kernels})
  cmake_path(REPLACE_EXTENSION kernels .c OUTPUT_VARIABLE launcher)
  cmake_path(GET kernels PARENT_PATH folder)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cuh compute/*.cuh gpu/*.cuh)
  embed_kernels(${kernels} ${launcher} ${headers} base/portable.h columnar/segment.h compute/task.h
                base/half.h table/type.h)
  set_source_files_properties(${launcher} PROPERTIES COMPILE_OPTIONS -O3)
endforeach()

add_library(headrace SHARED $<TARGET_OBJECTS:headrace_objects>)
add_library(headrace_static STATIC $<TARGET_OBJECTS:headrace_objects>)
foreach(library headrace headrace_static)
  add_library(headrace::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME headrace)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${HEADRACE_JSON_LIBRARY})
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/headrace.map)
if(SKBUILD)
  # Names of its own, so that a copy which `headrace run` preloads displaces no other release's.
  file(READ ${version_script} exports)
  string(REPLACE HEADRACE_ HEADRACE_WHEEL_${PROJECT_VERSION}_ exports "${exports}")
  set(version_script ${CMAKE_CURRENT_BINARY_DIR}/headrace.map)
  file(WRITE ${version_script} "${exports}")
  set_target_properties(headrace PROPERTIES OUTPUT_NAME headrace-${PROJECT_VERSION})
else()
  set_target_properties(headrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
# nodelete: the workers outlive a dlclose.
target_link_options(headrace PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete
                    LINKER:-Bsymbolic-functions)
set_target_properties(headrace PROPERTIES LINK_DEPENDS ${version_script})
