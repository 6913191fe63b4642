cmake_minimum_required(VERSION 3.25)

# Under pip, SKBUILD is set, and only the client's libraries and the Python extension are built.

find_program(CCACHE ccache)
if(CCACHE)
  if(SKBUILD)
    # pip clones into a new folder each time.
    set(CCACHE env CCACHE_BASEDIR=${CMAKE_CURRENT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
  endif()
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

project(SpateFS VERSION 0.1.0 LANGUAGES C CXX)

option(SPATE_TESTS "Build the tests" ON)
option(SPATE_WERROR "Treat compiler warnings as errors" OFF)
option(SPATE_FUZZ "Build the libFuzzer program, which needs Clang" OFF)
set(SPATE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Designated initializers leave fields to their defaults on purpose. GCC 12 reports -Wrestrict and
# -Wmaybe-uninitialized inside std::string and std::expected; and in a unity build it takes every
# source for a header, where a field from an unnamed namespace would be a mistake.
set(gcc_quirks -Wno-restrict -Wno-maybe-uninitialized -Wno-subobject-linkage)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections
                    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:${gcc_quirks}>"
                    $<$<BOOL:${SPATE_WERROR}>:-Werror>)
# So that a release's code is the same, and ccache finds it, wherever the checkout lies.
add_compile_options($<$<CONFIG:Release>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)
add_link_options(-Wl,--as-needed -Wl,--gc-sections)
if(SPATE_SANITIZE)
  # GCC warns of the fences in Asio's headers, which ThreadSanitizer does not model.
  add_compile_options(-fsanitize=${SPATE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${SPATE_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
add_subdirectory(src)
add_subdirectory(python)
if(SKBUILD)
  return()
endif()
add_subdirectory(deploy)
add_subdirectory(examples)
if(SPATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
