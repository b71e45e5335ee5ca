moe_library(moe_core
    SOURCES
        backend.cpp cache_type.cpp eight_bits.cpp expert_sharing.cpp file.cpp metadata.cpp packing.cpp timeline.cpp
        units.cpp weight_type.cpp
    PUBLIC fmt::fmt)
moe_needs(moe_core fmt::fmt)
