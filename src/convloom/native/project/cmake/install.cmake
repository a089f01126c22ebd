# Installs the library for find_package(convloom) and for pkg-config.
install(TARGETS convloom EXPORT convloom)
install(
  FILES convloom.h convloom.hpp convloom_linux.h convloom_litex.h convloom_network.h
        convloom_registers.h convloom_xilinx.h
  TYPE INCLUDE)
install(
  EXPORT convloom
  NAMESPACE convloom::
  FILE convloomConfig.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/convloom)

# The paths are relative to the file, so they follow `cmake --install --prefix`.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN libraries " " flags)
file(
  CONFIGURE
  OUTPUT convloom.pc
  CONTENT [[Name: convloom
Description: Runs the networks that convloom exports
Version: @convloom_version@
Cflags: -I${pcfiledir}/@headers@
Libs: -L${pcfiledir}/.. -lconvloom @flags@
]]
  @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/convloom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
