add_executable(kiln_debugged program.cpp)
target_link_libraries(kiln_debugged PRIVATE kiln::kiln)
target_compile_options(kiln_debugged PRIVATE -O0 -g)
add_test(NAME Debugger.ShowsShapesAndValues
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${KILN_GDB} $<TARGET_FILE:kiln_debugged>
)
