# As CMAKE_PROJECT_INCLUDE, this makes the library as a later release might be, with members
# appended to each struct that has a size.
set(grown_headers ${CMAKE_CURRENT_BINARY_DIR}/grown)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/headrace/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX REPLACE "({\n    size_t size;[^}]*)}" "\\1    uint64_t added[3];\n}" text "${text}")
  get_filename_component(name ${header} NAME)
  file(CONFIGURE OUTPUT ${grown_headers}/headrace/${name} CONTENT "@text@" @ONLY)
endforeach()

include_directories(BEFORE ${grown_headers})
add_compile_options(-Wno-missing-field-initializers)
