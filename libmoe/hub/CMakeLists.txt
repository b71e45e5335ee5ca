if(NOT MOE_PROGRAM)
    return()
endif()

find_package(CURL 7.62 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

moe_library(moe_hub
    SOURCES
        architectures.cpp cache.cpp choice.cpp conversion.cpp download.cpp file.cpp gguf_writer.cpp http.cpp hub.cpp
        json.cpp model_config.cpp ollama.cpp repository.cpp safetensors.cpp vocabulary.cpp
    PUBLIC moe_core
    PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
