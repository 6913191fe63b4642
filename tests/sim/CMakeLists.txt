file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
add_executable(spate_sim ${sources})
target_include_directories(spate_sim PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(spate_sim PRIVATE spate_chain spate_client)

add_executable(history_test history_test.cc history.cc)
set_target_properties(history_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(history_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(history_test PRIVATE -O0)
target_link_libraries(history_test PRIVATE spate_base GTest::gtest_main)
gtest_discover_tests(history_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

add_test(NAME Simulator.PassesAMinuteOfSeeds COMMAND spate_sim --seconds 60)
add_test(NAME Simulator.ReplaysASeedIdentically
         COMMAND ${CMAKE_COMMAND} -DSIMULATOR=$<TARGET_FILE:spate_sim>
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/replay_test.cmake)
add_test(NAME Simulator.ModelsAClusterThatLosesANode COMMAND spate_sim --nodes 12 --disks 4 --clients 10)
set_tests_properties(Simulator.PassesAMinuteOfSeeds Simulator.ReplaysASeedIdentically
                     Simulator.ModelsAClusterThatLosesANode PROPERTIES TIMEOUT 300)
