# One static library a folder. scripts/check-layers holds the order in which they may depend.
function(spate_library folder)
  string(REPLACE "/" "_" name "spate_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

spate_library(base fmt::fmt Threads::Threads)
target_include_directories(spate_base PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(spate_base PRIVATE spdlog::spdlog PkgConfig::isal)
# The simulator links its own in its place.
set_source_files_properties(base/check.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

spate_library(wire spate_base)
file(GLOB schemas CONFIGURE_DEPENDS wire/*.fbs)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
foreach(schema ${schemas})
  get_filename_component(stem ${schema} NAME_WE)
  list(APPEND generated_headers ${generated_dir}/wire/${stem}_generated.h)
endforeach()
add_custom_command(
  OUTPUT ${generated_headers}
  COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api --gen-compare
          --gen-mutable --reflect-types -o ${generated_dir}/wire ${schemas}
  DEPENDS ${schemas})
add_custom_target(spate_schemas DEPENDS ${generated_headers})
add_dependencies(spate_wire spate_schemas)
target_include_directories(spate_wire SYSTEM PUBLIC ${generated_dir} ${FLATBUFFERS_INCLUDE_DIR})

spate_library(io spate_wire)
file(GLOB rdma_sources CONFIGURE_DEPENDS io/rdma/*.cc)
target_sources(spate_io PRIVATE ${rdma_sources})
target_include_directories(spate_io SYSTEM PRIVATE ${ASIO_INCLUDE_DIR} ${FABRIC_INCLUDE_DIR})
target_link_libraries(spate_io PRIVATE OpenSSL::SSL PkgConfig::uring ${CMAKE_DL_LIBS})

spate_library(kv spate_wire)
spate_library(cluster spate_io spate_kv)
spate_library(client spate_cluster)
spate_library(kvcache spate_client)
target_link_libraries(spate_kvcache PRIVATE OpenSSL::Crypto)
if(SKBUILD)
  return()
endif()

spate_library(kv/rocksdb spate_kv)
target_link_libraries(spate_kv_rocksdb PRIVATE ${ROCKSDB_LIBRARY})
spate_library(kv/postgres spate_kv)
target_link_libraries(spate_kv_postgres PRIVATE PkgConfig::pq)
spate_library(kv/fdb spate_kv ${CMAKE_DL_LIBS})
spate_library(kv/engines spate_kv_rocksdb spate_kv_postgres spate_kv_fdb)

spate_library(chunk spate_io spate_kv)
spate_library(chain spate_cluster spate_chunk)
spate_library(meta spate_cluster)

spate_library(fuse spate_client)
target_link_libraries(spate_fuse PRIVATE PkgConfig::fuse)

spate_library(bucket spate_client)
target_link_libraries(spate_bucket PRIVATE OpenSSL::Crypto PkgConfig::curl PkgConfig::pugixml
                      nlohmann_json::nlohmann_json)
spate_library(sort spate_client)
target_link_libraries(spate_sort PRIVATE PkgConfig::isal)

spate_library(monitor spate_io)
target_link_libraries(spate_monitor PRIVATE PkgConfig::microhttpd PkgConfig::prometheus)

spate_library(kvcache/node spate_kvcache)
spate_library(server spate_chain spate_meta spate_bucket spate_kvcache_node spate_kv_engines)

spate_library(cli spate_server spate_fuse spate_sort spate_monitor spate_capi CLI11::CLI11
              nlohmann_json::nlohmann_json)
target_link_libraries(spate_cli PRIVATE PkgConfig::toml)
# The dashboard's files are compiled in, each as a string literal.
foreach(name index.html dashboard.css dashboard.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/dashboard/${name})
  file(READ cli/dashboard/${name} text)
  file(CONFIGURE OUTPUT ${generated_dir}/dashboard/${name}.inc CONTENT "R\"asset(@text@)asset\"" @ONLY)
endforeach()
add_subdirectory(capi)
add_executable(spate cli/main.cc)
target_compile_definitions(spate PRIVATE SPATE_VERSION="${PROJECT_VERSION}")
target_link_libraries(spate PRIVATE spate_cli)

install(TARGETS spate)
# mount(8) looks for its helpers in /sbin, whatever the prefix.
set(SPATE_MOUNT_HELPER_DIR /sbin CACHE STRING "Where to install the link mount.spate; empty for nowhere")
if(SPATE_MOUNT_HELPER_DIR)
  install(CODE "
    set(folder \"\$ENV{DESTDIR}${SPATE_MOUNT_HELPER_DIR}\")
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE binary)
    cmake_path(APPEND binary \"${CMAKE_INSTALL_BINDIR}\" spate)
    execute_process(COMMAND \"${CMAKE_COMMAND}\" -E make_directory \"\${folder}\" ERROR_QUIET)
    file(CREATE_LINK \"\${binary}\" \"\${folder}/mount.spate\" SYMBOLIC RESULT failure)
    if(failure)
      message(WARNING \"The fstab type spate needs a link to \${binary} at \${folder}/mount.spate: \${failure}\")
    endif()")
endif()
