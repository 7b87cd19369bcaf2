cmake_minimum_required(VERSION 3.18...3.31)
project(imagekit LANGUAGES NONE)

find_program(OPKILN opkiln REQUIRED)
add_custom_target(kernels ALL
  COMMAND ${OPKILN} build ${PROJECT_SOURCE_DIR}/pyproject.toml -o prebuilt VERBATIM)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/prebuilt/ DESTINATION .)
