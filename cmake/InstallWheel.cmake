install(TARGETS headrace_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(TARGETS _native headrace LIBRARY DESTINATION headrace)
install_front_ends(headrace/_run)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)

# Systems have the other decompressors, since their package managers need them.
find_library(HEADRACE_ISAL_LIBRARY isal REQUIRED)
file(REAL_PATH ${HEADRACE_ISAL_LIBRARY} isal)
install(FILES ${isal} DESTINATION headrace/_libs RENAME libisal.so.2)
set_property(TARGET headrace APPEND PROPERTY INSTALL_RPATH $ORIGIN/_libs)
set_property(TARGET headrace_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../headrace/_libs)
foreach(minor RANGE 11 16)
  foreach(packages site-packages dist-packages)
    set_property(TARGET headrace_cli APPEND PROPERTY INSTALL_RPATH
                 $ORIGIN/../lib/python3.${minor}/${packages}/headrace/_libs)
  endforeach()
endforeach()

# So that they find the cuFile of a nvidia-cufile package in the same environment, after
# LD_LIBRARY_PATH's.
foreach(package cu13 cufile)
  set_property(TARGET headrace APPEND PROPERTY INSTALL_RPATH $ORIGIN/../nvidia/${package}/lib)
  foreach(minor RANGE 11 16)
    set_property(TARGET headrace_cli APPEND PROPERTY INSTALL_RPATH
                 $ORIGIN/../lib/python3.${minor}/site-packages/nvidia/${package}/lib)
  endforeach()
endforeach()
target_link_options(headrace PRIVATE LINKER:--enable-new-dtags)
target_link_options(headrace_cli PRIVATE LINKER:--enable-new-dtags)
