if(NOT MOE_PROGRAM)
    return()
endif()

find_package(CURL 7.62 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

moe_library(moe_hub
    SOURCES
        hub.cpp fetch.cpp local_checkpoint.cpp cache.cpp other_caches.cpp hollow_files.cpp ollama.cpp
        choice.cpp download.cpp http.cpp remote_header.cpp repository.cpp
        architectures.cpp conversion.cpp gatherer.cpp generation_config.cpp gguf_writer.cpp model_config.cpp
        orders.cpp safetensors.cpp scaled_tensor.cpp vocabulary.cpp
        file.cpp json.cpp sha256.cpp
    PUBLIC moe_core
    PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
