add_executable(headrace_cli
  bench.c
  ceilings.c
  cells.c
  check.c
  check_probe.c
  check_text.c
  columnar.c
  conditions.c
  csv.c
  explain.c
  json_output.c
  keys.c
  main.c
  options.c
  output.c
  pack.c
  read.c
  run.c
  scratch.c
  stats.c
  stats_formats.c
  sweep.c
  tables.c
  verify.c)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_include_directories(headrace_cli SYSTEM PRIVATE ${HEADRACE_JSON_INCLUDE_DIR})
target_link_libraries(headrace_cli PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${HEADRACE_JSON_LIBRARY})

# `front_ends` are the folders in which `headrace run` looks, starting from the command's own.
if(SKBUILD)
  target_link_libraries(headrace_cli PRIVATE headrace)
  set(front_ends ../_run)
else()
  target_link_libraries(headrace_cli PRIVATE headrace_static)
  file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/headrace)
  set(front_ends ${installed} ../compat/run)
endif()
list(JOIN front_ends [[","]] front_ends)
set_source_files_properties(run.c PROPERTIES COMPILE_DEFINITIONS FRONT_END_PLACES="${front_ends}")
