set(headers ${MOE_LLAMA_SOURCE}/ggml/include ${MOE_LLAMA_SOURCE}/ggml/src)
if(NOT EXISTS ${MOE_LLAMA_SOURCE}/ggml/src/ggml-backend-impl.h)
    message(FATAL_ERROR "MOE_LLAMA_SOURCE is ${MOE_LLAMA_SOURCE}, which has no ggml/src/ggml-backend-impl.h; "
        "name the top folder of llama.cpp's source")
endif()

# It uses the public API alone. ggml's functions are left for the program that loads it to supply.
add_library(moe_llama OBJECT chain.cpp device.cpp engine.cpp host_cpu.cpp memory.cpp runner.cpp settings.cpp)
set_target_properties(moe_llama PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(moe_llama PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(moe_llama SYSTEM PRIVATE ${headers})
moe_configure(moe_llama)

add_library(ggml-moe MODULE)
target_link_libraries(ggml-moe PRIVATE moe_llama moe::experts_static)
set_target_properties(ggml-moe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
moe_exports(ggml-moe ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(MOE_INSTALL)
    install(TARGETS ggml-moe DESTINATION ${CMAKE_INSTALL_LIBDIR}/moe)
endif()
