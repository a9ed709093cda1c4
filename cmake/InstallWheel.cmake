install(TARGETS _native headrace LIBRARY DESTINATION headrace)
install(TARGETS headrace_cli DESTINATION headrace/_bin)
install(TARGETS launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
install_front_ends(headrace/_run)

# Copies a library into the wheel, under the soname that HR_CARRIED_LIBRARY gives. Further
# arguments name other carried libraries that it needs.
find_program(HEADRACE_PATCHELF patchelf REQUIRED)
target_compile_definitions(headrace_objects PRIVATE HR_IN_WHEEL)
function(carry name version)
  find_library(HEADRACE_${name}_LIBRARY lib${name}.so.${version} REQUIRED)
  set(copy libheadrace-${name}.so.${version})
  execute_process(COMMAND ${HEADRACE_PATCHELF} --set-soname ${copy} --output ${copy}
                          ${HEADRACE_${name}_LIBRARY}
                  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
  foreach(needed ${ARGN})
    execute_process(COMMAND ${HEADRACE_PATCHELF} --replace-needed lib${needed} libheadrace-${needed}
                            ${copy}
                    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND ${HEADRACE_PATCHELF} --set-rpath $ORIGIN ${copy}
                    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  install(FILES ${PROJECT_BINARY_DIR}/${copy} DESTINATION headrace/_libs)
endfunction()
# Systems have the other decompressors, since their package managers need them.
carry(brotlicommon 1)
carry(brotlidec 1 brotlicommon.so.1)
carry(isal 2)
carry(snappy 1)
if(HEADRACE_HAS_URING)
  carry(uring 2)
endif()

# So that they find the cuFile of a nvidia-cufile package in the same environment. With the new
# tags, LD_LIBRARY_PATH's comes first.
set_property(TARGET _native PROPERTY INSTALL_RPATH $ORIGIN)
set_property(TARGET headrace PROPERTY INSTALL_RPATH
             $ORIGIN/_libs $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cufile/lib)
set_property(TARGET headrace_cli PROPERTY INSTALL_RPATH
             $ORIGIN/.. $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cufile/lib)
foreach(target _native cufile_front headrace headrace_cli)
  target_link_options(${target} PRIVATE LINKER:--enable-new-dtags)
endforeach()
