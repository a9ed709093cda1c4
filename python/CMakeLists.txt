Python_add_library(_native MODULE
  native/borrow.c
  native/buffer.c
  native/checkpoint.c
  native/chunks.c
  native/columnar.c
  native/csv.c
  native/dlpack.c
  native/file.c
  native/file_list.c
  native/input.c
  native/lease.c
  native/listing.c
  native/log.c
  native/module.c
  native/outcome.c
  native/pin.c
  native/registration.c
  native/remote.c
  native/report.c
  native/request.c
  native/save.c
  native/scan.c
  native/settings.c
  native/stats.c
  native/table.c
  native/transfer.c
  native/wakers.c)
target_include_directories(_native SYSTEM PRIVATE ${HEADRACE_DLPACK_INCLUDE_DIR})
# Set by hand because USE_SABI needs CMake 3.26.
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
# Shared, so that the cuFile front end has the same settings, staging memory and counters.
target_link_libraries(_native PRIVATE headrace)

add_executable(launcher launcher.c)
set_target_properties(launcher PROPERTIES OUTPUT_NAME headrace)
target_include_directories(launcher PRIVATE ${PROJECT_SOURCE_DIR}/include)
