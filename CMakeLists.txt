cmake_minimum_required(VERSION 3.25)
project(libmoe VERSION 0.1.0 DESCRIPTION "Mixture-of-Experts inference beyond VRAM" LANGUAGES CXX)

set(MOE_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO when a toolkit is found")
option(MOE_PROGRAM "Build moe-run, with the text and download libraries that it needs" ON)
option(MOE_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(MOE_WERROR "Treat warnings as errors" OFF)
set(MOE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/targets.cmake)
include(cmake/cuda.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

foreach(part libmoe/core cpu gpu placement libmoe/experts libmoe/selftest libmoe/model)
    add_subdirectory(${part})
endforeach()

if(MOE_PROGRAM)
    add_subdirectory(libmoe/text)
    add_subdirectory(libmoe/hub)
    add_subdirectory(moe-run program) # The program itself takes the name moe-run in the build folder.
endif()

if(MOE_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
endif()
