find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(TBB REQUIRED)

moe_library(moe_hub
    SOURCES
        cache.cpp choice.cpp files.cpp header_only_files.cpp hub.cpp local_checkpoint.cpp model_source.cpp ollama.cpp
        other_caches.cpp
        convert/blueprint.cpp convert/conversion.cpp convert/gatherer.cpp convert/generation_config.cpp
        convert/orders.cpp convert/pipeline.cpp convert/safetensors.cpp convert/scaled_tensor.cpp convert/vocabulary.cpp
        convert/families/deepseek2.cpp convert/families/deepseek4.cpp convert/families/gemma4.cpp
        convert/families/llama.cpp convert/families/parts.cpp convert/families/qwen4exp.cpp
        convert/families/qwen_hybrid.cpp convert/families/sketch.cpp convert/families/step35.cpp
        download/download.cpp download/fetch.cpp download/remote_header.cpp download/repository.cpp download/sha256.cpp
    PUBLIC moe_gguf moe_json
    PRIVATE OpenSSL::Crypto TBB::tbb)
moe_needs(moe_hub OpenSSL::Crypto TBB::tbb)
# Only the loops of conversion are hot, and the rest is slow to optimise.
target_compile_options(moe_hub PRIVATE -O1)
set_source_files_properties(convert/safetensors.cpp convert/scaled_tensor.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(MOE_DOWNLOADS)
    find_package(CURL 7.62 REQUIRED)
    target_sources(moe_hub PRIVATE download/http.cpp)
    target_link_libraries(moe_hub PRIVATE CURL::libcurl)
    moe_needs(moe_hub CURL::libcurl)
else()
    target_sources(moe_hub PRIVATE download/no_http.cpp)
endif()
