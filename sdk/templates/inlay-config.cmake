# Defines inlay::inlay, the shared library, and inlay::static. Paths are relative, so the folder can be moved.
if(TARGET inlay::inlay)
    return()
endif()
get_filename_component(_inlay_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(inlay::inlay SHARED IMPORTED)
set_target_properties(inlay::inlay PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_inlay_prefix}/include"
    IMPORTED_LOCATION "${_inlay_prefix}/@SHARED@"
    @SHARED_PROPERTY@)

add_library(inlay::static STATIC IMPORTED)
set_target_properties(inlay::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_inlay_prefix}/include"
    IMPORTED_LOCATION "${_inlay_prefix}/@STATIC@"
    INTERFACE_LINK_LIBRARIES "@SYSTEM_LIBRARIES@")

unset(_inlay_prefix)
