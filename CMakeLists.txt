cmake_minimum_required(VERSION 3.22)
project(convserve LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(CONVSERVE_WERROR "Treat compiler warnings as errors" $ENV{CONVSERVE_WERROR})
set(CONVSERVE_WARNINGS -Wall -Wextra $<$<BOOL:${CONVSERVE_WERROR}>:-Werror>)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

add_subdirectory(native)
add_subdirectory(native/opencl)
