# Compiles the kernels: with NVRTC 12.9 from NVIDIA's Python packages, or else with an nvcc.

# Machine code also runs on the later GPUs of its major version, such as 8.9, 10.3 and 12.1.
set(HEADRACE_GPU_ARCHITECTURES "75;80;90;100;120" CACHE STRING
    "Compute capabilities that get machine code. The driver compiles PTX for the others.")
list(TRANSFORM HEADRACE_GPU_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE gpu_targets)

# Of NVRTC's files, only this one has the minor version in its name.
find_path(HEADRACE_NVRTC_DIR libnvrtc-builtins.so.12.9 HINTS ${nvidia_packages}
          PATH_SUFFIXES cuda_nvrtc/lib NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_file(HEADRACE_NVFATBIN libnvfatbin.so.12 HINTS ${nvidia_packages}
          PATH_SUFFIXES nvfatbin/lib NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_program(HEADRACE_NVCC nvcc HINTS ${nvidia_packages} ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES cu13/bin bin)

if(HEADRACE_NVRTC_DIR AND HEADRACE_NVFATBIN)
  set(kernels_cuda_version 12090)
  set(script ${PROJECT_SOURCE_DIR}/scripts/compile_kernels.py)
  set(kernel_compiler ${script} gpu/nvrtc/stdbool.h gpu/nvrtc/stddef.h gpu/nvrtc/stdint.h)
  set(compile_kernels ${Python_EXECUTABLE} ${script}
      --nvrtc ${HEADRACE_NVRTC_DIR}/libnvrtc.so.12 --nvfatbin ${HEADRACE_NVFATBIN}
      --targets ${gpu_targets} compute_75 -I${PROJECT_SOURCE_DIR}/src/gpu/nvrtc)
elseif(HEADRACE_NVCC)
  execute_process(COMMAND ${HEADRACE_NVCC} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "release ([0-9]+)\\.([0-9]+)" release "${banner}")
  math(EXPR kernels_cuda_version "1000 * ${CMAKE_MATCH_1} + 10 * ${CMAKE_MATCH_2}")
  execute_process(COMMAND ${HEADRACE_NVCC} --list-gpu-code OUTPUT_VARIABLE known_targets)
  set(kernel_compiler ${HEADRACE_NVCC})
  set(compile_kernels ${HEADRACE_NVCC} --fatbin --allow-unsupported-compiler
      -gencode=arch=compute_75,code=compute_75)
  foreach(number ${HEADRACE_GPU_ARCHITECTURES})
    if(known_targets MATCHES "sm_${number}\n")
      list(APPEND compile_kernels -gencode=arch=compute_${number},code=sm_${number})
    endif()
  endforeach()
else()
  set(kernels_cuda_version 0)
  message(WARNING "Neither NVRTC 12.9 nor nvcc was found, so scattered and pinned ranges will be "
                  "slower, and CSV can be read only into host memory.")
endif()
set_source_files_properties(gpu/module.c PROPERTIES
                            COMPILE_DEFINITIONS HR_KERNELS_CUDA_VERSION=${kernels_cuda_version})

# Lets HR_EMBED_KERNELS in `host_source` find the kernels of `source`. The rest are its headers.
function(embed_kernels source host_source)
  if(NOT compile_kernels)
    return()
  endif()
  string(MAKE_C_IDENTIFIER ${source} name)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  add_custom_command(OUTPUT ${fatbin} DEPENDS ${kernel_compiler} ${source} ${ARGN} VERBATIM
    COMMAND ${compile_kernels} -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
            -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  set_source_files_properties(${host_source} PROPERTIES OBJECT_DEPENDS ${fatbin}
                              COMPILE_DEFINITIONS HR_FATBIN_PATH="${fatbin}")
endfunction()
