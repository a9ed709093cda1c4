find_package(Threads REQUIRED)

# Only cuda.h is needed, and NVIDIA's nvidia-cuda-runtime Python package has it too.
if(HEADRACE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
endif()
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
    OUTPUT_VARIABLE nvidia_packages ERROR_QUIET)
endif()
find_path(HEADRACE_CUDA_INCLUDE_DIR cuda.h
          HINTS ${nvidia_packages} ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES cu13/include include)
if(NOT HEADRACE_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h (CUDA 12 or later) was not found. Run `pip install "
                      "nvidia-cuda-runtime`, or set HEADRACE_CUDA_INCLUDE_DIR to its folder.")
endif()

# A wheel takes liburing's archive, so that it needs nothing but the C library where it lands.
find_path(HEADRACE_URING_INCLUDE_DIR liburing.h)
if(SKBUILD)
  find_library(HEADRACE_URING_LIBRARY liburing.a)
else()
  find_library(HEADRACE_URING_LIBRARY uring)
endif()
if(HEADRACE_URING_INCLUDE_DIR AND HEADRACE_URING_LIBRARY)
  set(HEADRACE_HAS_URING ON)
else()
  message(WARNING "liburing was not found, so O_DIRECT will run on threads.")
  set(HEADRACE_HAS_URING OFF)
endif()
