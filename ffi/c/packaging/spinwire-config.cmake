# Defines spinwire::spinwire, the shared library, and spinwire::static.
if(TARGET spinwire::spinwire)
  return()
endif()
get_filename_component(_spinwire_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(spinwire::spinwire SHARED IMPORTED)
set_target_properties(spinwire::spinwire PROPERTIES
  IMPORTED_LOCATION "${_spinwire_prefix}/lib/libspinwire.so.1"
  IMPORTED_SONAME libspinwire.so.1
  INTERFACE_INCLUDE_DIRECTORIES "${_spinwire_prefix}/include")

add_library(spinwire::static STATIC IMPORTED)
set_target_properties(spinwire::static PROPERTIES
  IMPORTED_LOCATION "${_spinwire_prefix}/lib/libspinwire.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_spinwire_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")
unset(_spinwire_prefix)
