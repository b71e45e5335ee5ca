if(NOT MOE_PROGRAM)
    return()
endif()

find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

moe_library(moe_hub
    SOURCES
        cache.cpp choice.cpp files.cpp header_only_files.cpp hub.cpp local_checkpoint.cpp ollama.cpp other_caches.cpp
        convert/architectures.cpp convert/conversion.cpp convert/gatherer.cpp convert/generation_config.cpp
        convert/model_config.cpp convert/orders.cpp convert/safetensors.cpp convert/scaled_tensor.cpp
        convert/vocabulary.cpp
        download/download.cpp download/fetch.cpp download/remote_header.cpp download/repository.cpp download/sha256.cpp
    PUBLIC moe_gguf moe_json
    PRIVATE CURL::libcurl OpenSSL::Crypto)
