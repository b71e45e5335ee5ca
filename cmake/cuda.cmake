# Turns MOE_CUDA into MOE_HAS_CUDA, and enables the language when there is a toolkit to use.
set(MOE_HAS_CUDA OFF)
if(NOT MOE_CUDA)
    return()
endif()

# Passes over a toolkit that predates C++20, as some distributions' packages do.
function(moe_check_nvcc usable nvcc)
    execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(NOT banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
        set(${usable} FALSE PARENT_SCOPE)
    endif()
endfunction()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(MOE_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
        PATH_SUFFIXES bin VALIDATOR moe_check_nvcc)
    if(MOE_NVCC)
        set(CMAKE_CUDA_COMPILER ${MOE_NVCC} CACHE FILEPATH "The CUDA compiler")
    endif()
endif()

if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
        include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
        moe_default_architectures(architectures)
        set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "The cards to build for")
    endif()
    enable_language(CUDA)
    find_package(CUDAToolkit 12)
endif()

if(CUDAToolkit_FOUND AND TARGET CUDA::cudart_static)
    set(MOE_HAS_CUDA ON)
    set(CMAKE_CUDA_STANDARD 20)
    if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which is the first to know that nvcc has C++20
        set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
        set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # moe_gpu names it, so that nothing else links it
    # 554 says that RowsOf<const T> never uses its conversion to itself.
    set(MOE_NVCC_FLAGS --diag-suppress=554 -Wno-deprecated-gpu-targets)
    message(STATUS "CUDA ${CUDAToolkit_VERSION}, for architectures ${CMAKE_CUDA_ARCHITECTURES}")
elseif(MOE_CUDA STREQUAL "AUTO")
    message(STATUS "No CUDA Toolkit 12 or later was found: building for the CPU alone")
else()
    message(FATAL_ERROR "MOE_CUDA is ${MOE_CUDA}, but no CUDA Toolkit 12 or later was found. "
        "Install one, or name its nvcc in CMAKE_CUDA_COMPILER.")
endif()
