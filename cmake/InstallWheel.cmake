install(TARGETS _native headrace LIBRARY DESTINATION headrace)
install(TARGETS headrace_cli DESTINATION headrace/_bin)
install(TARGETS launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
install_front_ends(headrace/_run)

# Systems have the other decompressors, since their package managers need them.
foreach(name isal uring)
  find_library(HEADRACE_${name}_LIBRARY NAMES lib${name}.so.2)
  if(HEADRACE_${name}_LIBRARY)
    file(REAL_PATH ${HEADRACE_${name}_LIBRARY} library)
    install(FILES ${library} DESTINATION headrace/_libs RENAME lib${name}.so.2)
  endif()
endforeach()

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
