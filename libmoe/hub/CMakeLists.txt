if(NOT MOE_PROGRAM)
    return()
endif()

find_package(CURL 7.62 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

moe_library(moe_hub
    SOURCES
        architectures.cpp cache.cpp choice.cpp conversion.cpp download.cpp fetch.cpp gatherer.cpp generation_config.cpp
        hollow_files.cpp http.cpp hub.cpp json.cpp local_checkpoint.cpp model_config.cpp ollama.cpp orders.cpp
        other_caches.cpp remote_header.cpp repository.cpp safetensors.cpp scaled_tensor.cpp sha256.cpp vocabulary.cpp
    PUBLIC moe_gguf
    PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
