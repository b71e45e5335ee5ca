# A copy of this folder also builds alone, against an installed libmoe.
cmake_minimum_required(VERSION 3.25)
project(moe_examples LANGUAGES C)
if(NOT TARGET moe::experts)
    find_package(moe REQUIRED)
endif()

add_executable(example-layer layer.c)
target_link_libraries(example-layer PRIVATE moe::experts m)

if(CMAKE_CUDA_COMPILER)
    enable_language(CXX CUDA)
    add_executable(example-cuda-host cuda_host.cu)
    target_link_libraries(example-cuda-host PRIVATE moe::experts)
    set_target_properties(example-cuda-host PROPERTIES CUDA_RUNTIME_LIBRARY Static EXPORT_COMPILE_COMMANDS OFF)
endif()
