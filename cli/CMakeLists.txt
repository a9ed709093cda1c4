add_executable(headrace_cli bench.c ceilings.c main.c output.c read.c scratch.c sweep.c verify.c)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_link_libraries(headrace_cli PRIVATE headrace_static Threads::Threads)
