# What `headrace run` puts in the place of cuFile and KvikIO, and what sets its hooks in Python. All
# go into one folder.
add_library(cufile_calls OBJECT
  cufile/batch.c
  cufile/batch_entries.c
  cufile/buffers.c
  cufile/driver.c
  cufile/errors.c
  cufile/files.c
  cufile/handles.c
  cufile/parameters.c
  cufile/registry.c
  cufile/streams.c
  cufile/transfer.c
  cufile/unsupported.c)
target_include_directories(cufile_calls PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(cufile_calls SYSTEM PUBLIC ${HEADRACE_CUDA_INCLUDE_DIR}
                           ${HEADRACE_CUFILE_INCLUDE_DIR})

add_library(cufile_front SHARED cufile/kvikio.c cufile/real.c cufile/redirect.c)
target_link_libraries(cufile_front PRIVATE cufile_calls headrace Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cufile_front PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
# With cuFile's soname, it is what the loader gives to whoever asks for that name.
set_target_properties(cufile_front PROPERTIES OUTPUT_NAME cufile SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY run INSTALL_RPATH $ORIGIN/..)
# Its last call must be a jump in every kind of build.
set_source_files_properties(cufile/redirect.c PROPERTIES COMPILE_OPTIONS
                            "-O2;-foptimize-sibling-calls;-fno-sanitize=all;-fno-stack-protector")
foreach(file _headrace_run.py kvikio/__init__.py sitecustomize.py)
  configure_file(${file} run/${file} COPYONLY)
endforeach()
configure_file(../python/headrace/_hooks/watcher.py run/_headrace_watcher.py COPYONLY)

function(install_front_ends folder)
  install(TARGETS cufile_front LIBRARY DESTINATION ${folder} NAMELINK_SKIP)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/compat/run/ DESTINATION ${folder} FILES_MATCHING
          PATTERN *.py PATTERN __pycache__ EXCLUDE)
endfunction()
