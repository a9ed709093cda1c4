add_executable(headrace_cli
  bench.c
  ceilings.c
  check.c
  check_text.c
  csv.c
  csv_cells.c
  csv_options.c
  explain.c
  main.c
  output.c
  read.c
  scratch.c
  stats.c
  stats_formats.c
  sweep.c
  verify.c)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_link_libraries(headrace_cli PRIVATE headrace_static Threads::Threads)

# So that it finds the cuFile of a nvidia-cufile package in the same Python environment.
if(SKBUILD)
  foreach(minor RANGE 11 16)
    list(APPEND run_path $ORIGIN/../lib/python3.${minor}/site-packages/nvidia/cu13/lib)
  endforeach()
  set_target_properties(headrace_cli PROPERTIES INSTALL_RPATH "${run_path}")
  target_link_options(headrace_cli PRIVATE LINKER:--enable-new-dtags)
endif()
