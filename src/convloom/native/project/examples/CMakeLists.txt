# The examples, as a project that uses the installed library.
cmake_minimum_required(VERSION 3.18)
project(convloom_examples LANGUAGES C CXX)

find_package(convloom REQUIRED)

add_executable(detect-c detect.c ../tools/ppm.c)
add_executable(detect-cpp detect.cpp ../tools/ppm.c)
target_link_libraries(detect-c PRIVATE convloom::convloom)
target_link_libraries(detect-cpp PRIVATE convloom::convloom)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(camera camera.cpp)
  target_link_libraries(camera PRIVATE convloom::convloom)
endif()
