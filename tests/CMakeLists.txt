option(HEADRACE_TEST_REAL_GPU "Run the tests against the installed driver, not its double" OFF)

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_library(URING_LIBRARY uring REQUIRED)

# These kernels are valid C, given threads.h.
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/codec/*/*.cu
     ${PROJECT_SOURCE_DIR}/src/columnar/*.cu ${PROJECT_SOURCE_DIR}/src/decode/*.cu
     ${PROJECT_SOURCE_DIR}/src/filter/*.cu ${PROJECT_SOURCE_DIR}/src/formats/orc/*.cu
     ${PROJECT_SOURCE_DIR}/src/formats/parquet/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE C
                            COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/double/threads.h")
add_library(kernels_on_host OBJECT ${kernel_sources} double/threads.c)
target_include_directories(kernels_on_host PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
# The sanitizers cannot follow a switch of stacks, but other memory can still be checked.
if(HEADRACE_SANITIZE)
  target_compile_options(kernels_on_host PRIVATE -fno-sanitize=thread
    "$<IF:$<C_COMPILER_ID:GNU>,--param=asan-stack=0,-mllvm;-asan-stack=0>")
endif()

add_library(cuda_double SHARED double/contexts.c double/control.c double/csv_kernels.c
            double/fatbin.c double/gpu_work.c double/memory.c double/streams.c)
set_source_files_properties(double/csv_kernels.c double/threads.c PROPERTIES
                            COMPILE_OPTIONS -fno-sanitize=address,thread)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY double C_VISIBILITY_PRESET default)
target_include_directories(cuda_double SYSTEM PUBLIC ${HEADRACE_CUDA_INCLUDE_DIR})
target_link_libraries(cuda_double PRIVATE kernels_on_host Threads::Threads)

# It takes whichever driver the process has, so it also runs over a real one.
add_library(cufile_double SHARED double/cufile/io.c double/cufile/statistics.c)
set_target_properties(cufile_double PROPERTIES OUTPUT_NAME cufile SOVERSION 0 SKIP_BUILD_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY double/cufile C_VISIBILITY_PRESET default)
target_include_directories(cufile_double SYSTEM PUBLIC ${HEADRACE_CUFILE_INCLUDE_DIR})
target_link_libraries(cufile_double PUBLIC cuda_double PRIVATE Threads::Threads)

add_library(profiler_double MODULE double/profiler.c)
set_target_properties(profiler_double PROPERTIES OUTPUT_NAME profiler
                      LIBRARY_OUTPUT_DIRECTORY double C_VISIBILITY_PRESET default)
target_include_directories(profiler_double SYSTEM PRIVATE ${HEADRACE_NVTX_INCLUDE_DIR})

# Only the Python tests mount it.
find_package(PkgConfig REQUIRED)
pkg_check_modules(FUSE IMPORTED_TARGET fuse3>=3.12)
if(FUSE_FOUND AND NOT HEADRACE_SANITIZE)
  add_executable(fuse_double double/fuse/control.c double/fuse/main.c double/fuse/passthrough.c
                 double/fuse/sequential.c double/fuse/streaming.c)
  set_target_properties(fuse_double PROPERTIES RUNTIME_OUTPUT_DIRECTORY double)
  target_link_libraries(fuse_double PRIVATE PkgConfig::FUSE Threads::Threads)
endif()

add_executable(bench_counters ${PROJECT_SOURCE_DIR}/bench/counters.c)
target_include_directories(bench_counters PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_counters PRIVATE headrace_static Threads::Threads)

# The comparisons build their own copies; these are for the compiler's and the linter's checks.
add_library(bench_programs OBJECT ${PROJECT_SOURCE_DIR}/bench/raw_random.c)
find_package(OpenSSL QUIET)
if(OpenSSL_FOUND)
  file(GLOB bench_server CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/server/*.c)
  target_sources(bench_programs PRIVATE ${bench_server})
  target_link_libraries(bench_programs PRIVATE OpenSSL::SSL)
endif()

# The examples that have kernels, which the C++ compiler builds for the double.
if(NOT HEADRACE_SANITIZE)
  enable_language(CXX)
  include(${PROJECT_SOURCE_DIR}/examples/sources.cmake)
  foreach(name tpch_q4 external_sort)
    set(kernels ${PROJECT_SOURCE_DIR}/examples/${${name}_kernels})
    add_custom_command(OUTPUT ${name}.cpp DEPENDS ${kernels} VERBATIM
      COMMAND sed -E "s/(\\w+)<<<(.*)>>>/launch(\\1, \\2)/" ${kernels} > ${name}.cpp)
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp PROPERTIES
                                COMPILE_OPTIONS "-std=c++17;-O1;-include;launch.hpp")
    list(TRANSFORM ${name}_sources PREPEND ${PROJECT_SOURCE_DIR}/examples/)
    add_executable(${name} ${${name}_sources} ${name}.cpp double/runtime/runtime.c)
    target_include_directories(${name} PRIVATE . double/runtime ${PROJECT_SOURCE_DIR}/examples/${name})
    target_link_libraries(${name} PRIVATE headrace_static cuda_double)
  endforeach()
endif()

add_library(test_support OBJECT c/support/damage.c c/support/faults.c c/support/files.c c/support/gpu.c
            c/support/model.c c/support/patterns.c c/support/ranges.c)
set_target_properties(test_support PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(test_support PUBLIC c . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC headrace_static cuda_double ${CMOCKA_LIBRARY}
                      ${URING_LIBRARY})
foreach(function dlsym fallocate fsync linkat open openat pread process_vm_writev pthread_create
        pwrite renameat unlinkat)
  target_link_options(test_support INTERFACE LINKER:--wrap=${function})
endforeach()

add_library(test_remote_support OBJECT c/support/readers.c c/support/server.c)
target_link_libraries(test_remote_support PRIVATE test_support)

# Without a run path, LD_LIBRARY_PATH alone decides which driver a binary gets.
set(CMAKE_SKIP_BUILD_RPATH ON)
set(search_path $<TARGET_FILE_DIR:cufile_double>)
if(NOT HEADRACE_TEST_REAL_GPU)
  string(APPEND search_path :$<TARGET_FILE_DIR:cuda_double>)
endif()
add_custom_target(c_tests)
foreach(name archive_saves cache columnar contexts csv cufile_buffers cufile_evidence cufile_probe
        cufile_route cufile_shards decoding driver_failures files file_lists front_batches front_calls
        front_streams headers in_memory io_failures keys loads observing ordering pins plan process
        packed packed_blocks ranges remote replicas requests resources round_trip routes s3 save_names saves settings
        soak staging stalls stream_order stress tensors xml zip_read)
  add_executable(test_${name} c/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(c_tests test_${name})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300
                       ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${search_path})
  # The large comparisons are the tests' own, on copies that no other thread has.
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
               TSAN_OPTIONS=path_list_prepend:intercept_memcmp=0)
  # Sanitizers also replace mlock with nothing.
  file(STRINGS c/test_${name}.c differences
       REGEX "__SANITIZE_ADDRESS__|IS_SANITIZED|support/usage.h|mlock")
  if(differences)
    set_tests_properties(${name} PROPERTIES LABELS checks_more_unsanitized)
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS c/test_${name}.c)
  if(name MATCHES ^cufile_)
    target_sources(test_${name} PRIVATE c/support/gds.c)
    target_link_libraries(test_${name} PRIVATE cufile_double)
  else()
    # Their routes must be the same on a machine that has GDS.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT HEADRACE_SYSTEM_ROOT=/nonexistent)
  endif()
endforeach()
foreach(name archive_saves keys remote replicas s3)
  target_link_libraries(test_${name} PRIVATE test_remote_support)
endforeach()
foreach(name front_batches front_calls front_streams)
  target_link_libraries(test_${name} PRIVATE cufile_calls)
endforeach()
target_sources(test_headers PRIVATE fuzz/headers.c)
target_sources(test_zip_read PRIVATE fuzz/headers.c)
target_sources(test_csv PRIVATE fuzz/csv.c)

add_executable(test_released c/test_released.c)
target_include_directories(test_released PRIVATE .)
target_link_libraries(test_released PRIVATE headrace_static ${CMOCKA_LIBRARY})
add_dependencies(c_tests test_released)
add_test(NAME released COMMAND test_released)
set_tests_properties(released PROPERTIES TIMEOUT 300 ENVIRONMENT HEADRACE_SYSTEM_ROOT=/nonexistent)

# The kernels are compared with these libraries.
add_library(codec_libraries INTERFACE)
target_link_libraries(codec_libraries INTERFACE brotlienc lz4 snappy z zstd)
target_include_directories(codec_libraries SYSTEM INTERFACE ${HEADRACE_CUDA_INCLUDE_DIR})
add_executable(test_kernels c/test_kernels.c fuzz/codecs.c)
add_executable(test_rare_streams c/test_rare_streams.c fuzz/codecs.c fuzz/rare.c fuzz/rare_deflate.c
               fuzz/rare_tokens.c fuzz/rare_zstd.c)
foreach(name kernels rare_streams)
  target_include_directories(test_${name} PRIVATE .)
  target_link_libraries(test_${name} PRIVATE headrace_static kernels_on_host codec_libraries
                        ${CMOCKA_LIBRARY})
  if(NOT HEADRACE_SANITIZE MATCHES thread)
    add_dependencies(c_tests test_${name})
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  endif()
endforeach()

if(HEADRACE_SANITIZE MATCHES fuzzer)
  foreach(name codecs csv headers orc parquet)
    add_executable(fuzz_${name} fuzz/${name}.c)
    target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(fuzz_${name} PRIVATE headrace_static)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
  target_sources(fuzz_orc PRIVATE fuzz/columnar.c)
  target_sources(fuzz_parquet PRIVATE fuzz/columnar.c)
  target_link_libraries(fuzz_codecs PRIVATE kernels_on_host codec_libraries)
endif()
