# The library as a later release might be, with members appended to each struct that has a size.
set(grown_headers ${CMAKE_CURRENT_BINARY_DIR}/grown)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/headrace/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX REPLACE "({\n    size_t size;[^}]*)}" "\\1    uint64_t added[3];\n}" text "${text}")
  get_filename_component(name ${header} NAME)
  file(CONFIGURE OUTPUT ${grown_headers}/headrace/${name} CONTENT "@text@" @ONLY)
endforeach()

get_target_property(sources headrace_objects SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(headrace_grown STATIC ${sources})
target_include_directories(headrace_grown PRIVATE ${grown_headers}
                           $<TARGET_PROPERTY:headrace_objects,INCLUDE_DIRECTORIES>)
target_link_libraries(headrace_grown PRIVATE $<TARGET_PROPERTY:headrace_static,LINK_LIBRARIES>)
# The real library is the one to optimise, warn about and lint.
target_compile_options(headrace_grown PRIVATE -O0 -g0 -w)
set_target_properties(headrace_grown PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
