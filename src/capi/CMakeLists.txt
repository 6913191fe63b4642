file(GLOB sources CONFIGURE_DEPENDS *.cc)

# Static, so that `spate bench` measures this very code and yet needs no installed library.
add_library(spate_capi STATIC ${sources})
target_include_directories(spate_capi PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(spate_capi PUBLIC spate_kvcache)

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libspate.map)
add_library(spate_shared SHARED $<TARGET_OBJECTS:spate_capi>)
set_target_properties(spate_shared PROPERTIES OUTPUT_NAME spate EXPORT_NAME spate SOVERSION 1
                                              LINK_DEPENDS ${version_script})
target_include_directories(spate_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(spate_shared PRIVATE spate_kvcache)
target_link_options(spate_shared PRIVATE LINKER:--version-script=${version_script}
                                         LINKER:--no-undefined)

include(GNUInstallDirs)
install(TARGETS spate_shared EXPORT spate INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/spate TYPE INCLUDE)
