Python_add_library(_native MODULE
  native/borrow.c
  native/buffer.c
  native/dlpack.c
  native/file.c
  native/module.c
  native/request.c
  native/settings.c)
# Set by hand because USE_SABI needs CMake 3.26.
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
target_link_libraries(_native PRIVATE headrace_static)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
if(SKBUILD)
  install(TARGETS _native DESTINATION headrace)
endif()
