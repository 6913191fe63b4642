# The extension spatefs._native. pip installs it; any other build lays out an importable package in
# its own folder python/, if it finds an interpreter that has nanobind.
if(NOT SKBUILD)
  set(cache_home $ENV{XDG_CACHE_HOME} $ENV{HOME}/.cache)
  list(GET cache_home 0 cache_home)
  set(interpreters $ENV{SPATE_PYTHON} ${cache_home}/spate/python-env/bin/python)
  list(GET interpreters 0 Python_EXECUTABLE)
  # A sanitized library cannot be loaded into an ordinary interpreter.
  if(SPATE_SANITIZE OR NOT EXISTS ${Python_EXECUTABLE})
    return()
  endif()
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "spatefs needs nanobind, and Python 3.11 or later with its headers. "
                        "On Debian or Ubuntu: apt-get install python3-dev")
  endif()
  message(WARNING "Not building spatefs: ${Python_EXECUTABLE} lacks nanobind or its own headers")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(spate_python STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
set(package ${CMAKE_CURRENT_BINARY_DIR}/spatefs)
set_target_properties(spate_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(spate_python PRIVATE spate_kvcache PkgConfig::isal)
target_link_options(spate_python PRIVATE LINKER:--exclude-libs,ALL)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

if(SKBUILD)
  install(TARGETS spate_python LIBRARY DESTINATION spatefs)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS spatefs/*.py)
  foreach(entry ${modules} ${CMAKE_CURRENT_SOURCE_DIR}/spatefs/torch)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
  # Stands in for the metadata that pip makes of pyproject.toml, by which fsspec finds the protocol.
  file(WRITE ${package}.egg-info/PKG-INFO "Name: spatefs\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${package}.egg-info/entry_points.txt
       "[fsspec.specs]\nspate = spatefs.fsspec:SpateFileSystem\n")
endif()
