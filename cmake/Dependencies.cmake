find_package(Threads REQUIRED)

# Only NVIDIA's headers are needed, and its Python packages have them too.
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
function(find_nvidia_header variable header package)
  find_path(${variable} ${header}
            HINTS ${nvidia_packages} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda /opt/cuda
            PATH_SUFFIXES cu13/include cuda_runtime/include include)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Run `pip install ${package}`, or set ${variable} "
                        "to its folder.")
  endif()
endfunction()
find_nvidia_header(HEADRACE_CUDA_INCLUDE_DIR cuda.h nvidia-cuda-runtime)
find_nvidia_header(HEADRACE_CUFILE_INCLUDE_DIR cufile.h nvidia-cufile)
find_nvidia_header(HEADRACE_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h nvidia-nvtx)
file(STRINGS ${HEADRACE_CUFILE_INCLUDE_DIR}/cufile.h has_statistics REGEX cuFileGetStatsL3)
if(NOT has_statistics)
  message(FATAL_ERROR "${HEADRACE_CUFILE_INCLUDE_DIR}/cufile.h is older than 1.15. Run `pip install "
                      "nvidia-cufile` and configure afresh.")
endif()

if(HEADRACE_PYTHON)
  # Located without an import, which would load the package's own library.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('tvm_ffi').origin)"
    OUTPUT_VARIABLE tvm_ffi ERROR_QUIET)
  cmake_path(GET tvm_ffi PARENT_PATH tvm_ffi)
  find_path(HEADRACE_DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${tvm_ffi}/include NO_DEFAULT_PATH)
  if(NOT HEADRACE_DLPACK_INCLUDE_DIR)
    message(FATAL_ERROR "dlpack/dlpack.h was not found. Run `pip install apache-tvm-ffi`, or set "
                        "HEADRACE_DLPACK_INCLUDE_DIR to the headers of DLPack 1.1 or later.")
  endif()
endif()

# A wheel takes the archive, so that it needs nothing but the C library where it lands.
find_path(HEADRACE_JSON_INCLUDE_DIR json-c/json.h)
if(SKBUILD)
  find_library(HEADRACE_JSON_LIBRARY NAMES libjson-c.a json-c)
else()
  find_library(HEADRACE_JSON_LIBRARY json-c)
endif()
if(NOT HEADRACE_JSON_INCLUDE_DIR OR NOT HEADRACE_JSON_LIBRARY)
  message(FATAL_ERROR "json-c was not found. Install libjson-c-dev (Debian, Ubuntu) or json-c-devel.")
endif()

# Only the headers: the system's libcurl is loaded when a URL is opened.
find_path(HEADRACE_CURL_INCLUDE_DIR curl/curl.h)
if(NOT HEADRACE_CURL_INCLUDE_DIR)
  message(FATAL_ERROR "curl/curl.h was not found. Install libcurl4-openssl-dev (Debian, Ubuntu) or "
                      "libcurl-devel.")
endif()

# Likewise, each of these is loaded when a file needs it.
function(find_codec_header variable header debian red_hat)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Install ${debian} (Debian, Ubuntu) or ${red_hat}.")
  endif()
  set(codec_include_dirs ${codec_include_dirs} ${${variable}} PARENT_SCOPE)
endfunction()
find_codec_header(HEADRACE_BROTLI_INCLUDE_DIR brotli/decode.h libbrotli-dev brotli-devel)
find_codec_header(HEADRACE_BZIP2_INCLUDE_DIR bzlib.h libbz2-dev bzip2-devel)
find_codec_header(HEADRACE_ISAL_INCLUDE_DIR isa-l/igzip_lib.h libisal-dev isa-l-devel)
find_codec_header(HEADRACE_LZ4_INCLUDE_DIR lz4frame.h liblz4-dev lz4-devel)
find_codec_header(HEADRACE_SNAPPY_INCLUDE_DIR snappy-c.h libsnappy-dev snappy-devel)
find_codec_header(HEADRACE_ZSTD_INCLUDE_DIR zstd.h libzstd-dev libzstd-devel)

find_path(HEADRACE_URING_INCLUDE_DIR liburing.h)
if(HEADRACE_URING_INCLUDE_DIR)
  # liburing.so.2 is loaded, and the structs of earlier headers are too small for it.
  file(STRINGS ${HEADRACE_URING_INCLUDE_DIR}/liburing.h added_in_2 REGEX "unsigned features;")
endif()
if(added_in_2)
  set(HEADRACE_HAS_URING ON)
else()
  message(WARNING "The header of liburing 2 was not found, so O_DIRECT will run on threads.")
endif()
