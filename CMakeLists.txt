cmake_minimum_required(VERSION 3.25)

file(STRINGS include/headrace/common.h version_line REGEX "define HR_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(headrace VERSION ${version} LANGUAGES C
        DESCRIPTION "Moves data between storage and NVIDIA GPU memory")

option(HEADRACE_TESTS "Build the tests and the CUDA driver's test double" OFF)
option(HEADRACE_PYTHON "Build the Python extension" OFF)
option(HEADRACE_WERROR "Treat warnings as errors" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wundef
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
                    $<$<BOOL:${HEADRACE_WERROR}>:-Werror>)
if(HEADRACE_SANITIZE)
  add_compile_options(-fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${HEADRACE_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
add_subdirectory(cli)
add_subdirectory(compat)
if(HEADRACE_PYTHON)
  add_subdirectory(python)
endif()
if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(SKBUILD)
  include(cmake/InstallWheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
