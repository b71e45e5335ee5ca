if(NOT MOE_HAS_CUDA)
    moe_library(moe_gpu SOURCES no_gpu.cpp scratch.cpp PUBLIC moe_core)
    return()
endif()

moe_library(moe_gpu
    SOURCES attention.cpp cublas.cpp cuda_backend.cpp devices.cpp experts.cpp graphs.cpp interop.cpp launcher.cpp
        expert_groups.cpp matmul.cpp memory.cpp row_attention.cpp scratch.cpp stream.cpp
        kernels/attention.cu kernels/attention_steps.cu kernels/attention_tiles.cu kernels/delta_step.cu
        kernels/elementwise.cu kernels/expert_steps.cu kernels/feed_forward.cu kernels/matvec.cu
        kernels/mixed_matvec.cu kernels/norm.cu kernels/recurrent.cu kernels/route.cu kernels/router.cu
        kernels/delta_chunks.cu kernels/prompt_attention.cu kernels/tensor_attention.cu kernels/tensor_matvec.cu
        kernels/tile_products.cu kernels/unpack.cu kernels/index_search.cu kernels/residual.cu
        kernels/row_attention.cu kernels/row_state.cu
    PUBLIC moe_core
    PRIVATE CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})
moe_needs(moe_gpu CUDA::cudart_static ${CMAKE_DL_LIBS} rt)
target_compile_definitions(moe_gpu PRIVATE
    MOE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
    MOE_CUDA_ARCHITECTURES="$<JOIN:$<TARGET_PROPERTY:moe_gpu,CUDA_ARCHITECTURES>,$<COMMA>>")
target_compile_options(moe_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:${MOE_NVCC_FLAGS}>)
if(MOE_TESTS)
    # bench/kernel_counts.py and compute-sanitizer lead from machine code back to the source.
    target_compile_options(moe_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
endif()
if(MOE_WERROR)
    # No kernel may spill its registers.
    target_compile_options(moe_gpu PRIVATE
        $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings -Xptxas=--warn-on-spills -Xptxas=--warning-as-error>)
endif()
