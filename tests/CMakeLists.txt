find_package(GTest REQUIRED)
include(GoogleTest)

# One test program for each folder of src/, from the folder of the same name under unit/.
function(spate_unit_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  # Optimising test bodies takes far longer than running them.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE spate_${folder} ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${folder}_test TEST_FILTER -*/postgresql DISCOVERY_MODE PRE_TEST
                       PROPERTIES TIMEOUT 120)
endfunction()

spate_unit_tests(base)
spate_unit_tests(wire)
spate_unit_tests(io)
spate_unit_tests(kv spate_kv_engines)
spate_unit_tests(cluster spate_kv_rocksdb)
spate_unit_tests(chunk spate_kv_rocksdb)
spate_unit_tests(chain spate_client)
spate_unit_tests(meta spate_kv_engines)
spate_unit_tests(client)
spate_unit_tests(fuse)
spate_unit_tests(kvcache spate_kvcache_node)
spate_unit_tests(bucket)
spate_unit_tests(sort)
spate_unit_tests(monitor)
spate_unit_tests(server)
spate_unit_tests(cli)

# On the shared engines a whole program is one test, so that it needs one server.
set(beside_postgres ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/bench
                    python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/support/beside_postgres.py)
add_test(NAME Store.OnPostgresql COMMAND ${beside_postgres} $<TARGET_FILE:kv_test> --gtest_filter=*/postgresql)
add_test(NAME FileSystem.OnPostgresql COMMAND ${beside_postgres} $<TARGET_FILE:meta_test>)
add_test(NAME FileSystem.OnFdb
         COMMAND sh -c "test -n \"$SPATE_TEST_FDB\" || exit 77; exec \"$0\"" $<TARGET_FILE:meta_test>)
set_tests_properties(Store.OnPostgresql PROPERTIES TIMEOUT 300)
set_tests_properties(FileSystem.OnPostgresql PROPERTIES TIMEOUT 600 ENVIRONMENT SPATE_TEST_STORE=postgresql)
set_tests_properties(FileSystem.OnFdb PROPERTIES TIMEOUT 1800 ENVIRONMENT SPATE_TEST_STORE=fdb SKIP_RETURN_CODE 77)

add_subdirectory(fuzz)
add_subdirectory(sim)
