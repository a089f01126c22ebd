# convloom-run. Unless it is told another, it opens the network that was exported last.
string(HEX "${PROJECT_SOURCE_DIR}/${convloom_network}" path)
string(REGEX REPLACE ".." "\\\\x\\0" path ${path})
file(CONFIGURE OUTPUT convloom_default.h CONTENT [[#define CONVLOOM_DEFAULT_NETWORK "@path@"
]] @ONLY)
add_executable(convloom-run tools/json.c tools/ppm.c tools/run.c)
target_include_directories(convloom-run PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(convloom-run PRIVATE convloom ${libraries})
install(TARGETS convloom-run)

set(simulator ${PROJECT_SOURCE_DIR}/simulator/libconvloom_rtl.so)
if(EXISTS ${simulator} AND NOT CMAKE_CROSSCOMPILING)
  add_library(convloom_rtl STATIC simulator/convloom_rtl.c)
  target_compile_definitions(convloom_rtl INTERFACE CONVLOOM_RTL)
  target_link_libraries(convloom_rtl PUBLIC convloom ${simulator})
  target_link_libraries(convloom-run PRIVATE convloom_rtl)
  set_target_properties(convloom-run PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
