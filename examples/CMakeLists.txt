add_executable(batch_read batch_read.c)
set_target_properties(batch_read PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(batch_read PRIVATE -Wpedantic)
target_link_libraries(batch_read PRIVATE spate_shared)
