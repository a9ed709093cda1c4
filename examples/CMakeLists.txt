# A project of its own, built against an installed Headrace.
cmake_minimum_required(VERSION 3.16)
project(headrace_examples C)

find_package(headrace 0.1 REQUIRED)

add_executable(load_file load_file.c)
target_link_libraries(load_file PRIVATE headrace::headrace)

add_executable(load_file_static load_file.c)
target_link_libraries(load_file_static PRIVATE headrace::headrace_static)

# These two have kernels of their own, and so need the CUDA toolkit.
option(HEADRACE_CUDA_EXAMPLES "Build TPC-H query 4 and the external sort" OFF)
if(HEADRACE_CUDA_EXAMPLES)
  enable_language(CUDA)
  include(sources.cmake)
  foreach(name tpch_q4 external_sort)
    add_executable(${name} ${${name}_sources} ${${name}_kernels})
    target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
    target_link_libraries(${name} PRIVATE headrace::headrace)
  endforeach()
endif()
