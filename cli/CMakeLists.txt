add_executable(headrace_cli
  bench.c
  ceilings.c
  check.c
  check_probe.c
  check_text.c
  csv.c
  csv_cells.c
  csv_options.c
  explain.c
  main.c
  output.c
  read.c
  run.c
  scratch.c
  stats.c
  stats_formats.c
  sweep.c
  verify.c)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_link_libraries(headrace_cli PRIVATE headrace_static Threads::Threads ${CMAKE_DL_LIBS})

# Where `headrace run` looks for the front ends: patterns that start from the command's own folder.
if(SKBUILD)
  # In an environment, and after `pip install --target`.
  set(front_ends ../lib*/python3*/*-packages/headrace/_run ../headrace/_run)
else()
  file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/headrace)
  set(front_ends ${installed} ../compat/run)
endif()
list(JOIN front_ends [[","]] front_ends)
set_source_files_properties(run.c PROPERTIES COMPILE_DEFINITIONS FRONT_END_PLACES="${front_ends}")
