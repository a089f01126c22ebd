# convloom.jar, and the JNI library that it loads.
find_package(Java 1.8 REQUIRED COMPONENTS Development)

# The headers beside javac. FindJNI would ask for AWT's libraries too, which a headless JDK lacks.
get_filename_component(javac ${Java_JAVAC_EXECUTABLE} REALPATH)
get_filename_component(tools ${javac} DIRECTORY)
find_path(CONVLOOM_JNI jni.h HINTS ${tools}/../include $ENV{JAVA_HOME}/include REQUIRED
          NO_CMAKE_FIND_ROOT_PATH)
find_path(CONVLOOM_JNI_PLATFORM jni_md.h HINTS ${CONVLOOM_JNI} PATH_SUFFIXES linux darwin win32
          REQUIRED NO_CMAKE_FIND_ROOT_PATH)

add_library(convloom_java SHARED convloom_java.c)
target_include_directories(convloom_java PRIVATE ${CONVLOOM_JNI} ${CONVLOOM_JNI_PLATFORM})
target_link_libraries(convloom_java PRIVATE convloom)
if(WIN32)
  set_target_properties(convloom_java PROPERTIES PREFIX "")
endif()

# Not by add_jar, which finds no classes in a folder whose name has brackets.
set(sources Image Network Results)
list(TRANSFORM sources REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/convloom/\\0.java")
add_custom_command(
  OUTPUT convloom.jar
  COMMAND ${CMAKE_COMMAND} -E make_directory classes
  COMMAND ${Java_JAVAC_EXECUTABLE} -d classes ${sources}
  COMMAND ${Java_JAR_EXECUTABLE} cf convloom.jar -C classes .
  DEPENDS ${sources}
  VERBATIM)
add_custom_target(convloom_jar ALL DEPENDS convloom.jar)
install(TARGETS convloom_java)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/convloom.jar DESTINATION ${CMAKE_INSTALL_DATADIR}/java)
