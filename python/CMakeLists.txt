Python_add_library(_native MODULE
  native/borrow.c
  native/buffer.c
  native/checkpoint.c
  native/chunks.c
  native/csv.c
  native/dlpack.c
  native/file.c
  native/file_list.c
  native/log.c
  native/module.c
  native/outcome.c
  native/pin.c
  native/registration.c
  native/remote.c
  native/report.c
  native/request.c
  native/save.c
  native/settings.c
  native/stats.c
  native/table.c
  native/transfer.c
  native/wakers.c)
# Set by hand because USE_SABI needs CMake 3.26.
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
target_link_libraries(_native PRIVATE headrace_static)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
if(SKBUILD)
  # So that it finds the cuFile of a nvidia-cufile package beside it, after LD_LIBRARY_PATH's.
  set_target_properties(_native PROPERTIES
                        INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cufile/lib")
  target_link_options(_native PRIVATE LINKER:--enable-new-dtags)
  install(TARGETS _native DESTINATION headrace)
endif()
