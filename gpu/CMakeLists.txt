if(NOT MOE_HAS_CUDA)
    moe_library(moe_gpu SOURCES no_gpu.cpp scratch.cpp PUBLIC moe_core)
    return()
endif()

moe_library(moe_gpu
    SOURCES attention.cpp cublas.cpp cuda_backend.cpp devices.cpp experts.cpp graphs.cpp guest.cpp matmul.cpp
        memory.cpp scratch.cpp stream.cpp
        kernels/attention.cu kernels/attention_tiles.cu kernels/elementwise.cu kernels/expert_steps.cu
        kernels/matvec.cu kernels/recurrent.cu kernels/rounding.cu kernels/route.cu kernels/unpack.cu
    PUBLIC moe_core
    PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
moe_needs(moe_gpu CUDA::cudart_static ${CMAKE_DL_LIBS} rt)
target_compile_definitions(moe_gpu PRIVATE
    MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
    MOE_CUDA_ARCHITECTURES="$<JOIN:$<TARGET_PROPERTY:moe_gpu,CUDA_ARCHITECTURES>,$<COMMA>>")
target_compile_options(moe_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:${MOE_NVCC_FLAGS}>)
if(MOE_WERROR)
    # No kernel may spill its registers.
    target_compile_options(moe_gpu PRIVATE
        $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings -Xptxas=--warn-on-spills -Xptxas=--warning-as-error>)
endif()
