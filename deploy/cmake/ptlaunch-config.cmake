# find_package(ptlaunch) gives the target ptlaunch::ptlaunch.
get_filename_component(_ptlaunch_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET ptlaunch::ptlaunch)
  add_library(ptlaunch::ptlaunch SHARED IMPORTED)
  set_target_properties(ptlaunch::ptlaunch PROPERTIES
    IMPORTED_LOCATION "${_ptlaunch_prefix}/lib/libptlaunch.so"
    IMPORTED_SONAME libptlaunch.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ptlaunch_prefix}/include")
endif()
unset(_ptlaunch_prefix)
