moe_library(moe_gguf
    SOURCES
        gguf.cpp gguf_header.cpp gguf_writer.cpp
    PUBLIC moe_core)
