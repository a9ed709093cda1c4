# A project of its own, built against an installed Headrace.
cmake_minimum_required(VERSION 3.16)
project(headrace_examples C)

find_package(headrace 0.1 REQUIRED)

add_executable(load_file load_file.c)
target_link_libraries(load_file PRIVATE headrace::headrace)

add_executable(load_file_static load_file.c)
target_link_libraries(load_file_static PRIVATE headrace::headrace_static)
