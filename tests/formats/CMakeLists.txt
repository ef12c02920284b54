# Kiln's side of scripts/check-formats.
add_executable(kiln_formats kiln_formats.cpp)
target_include_directories(kiln_formats PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_formats PRIVATE kiln::kiln)
