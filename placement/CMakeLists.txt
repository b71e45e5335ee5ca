pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
find_package(tomlplusplus REQUIRED)

moe_library(moe_placement
    SOURCES cards.cpp machine.cpp system_files.cpp
        flag_rules.cpp notation.cpp placement_reader.cpp placement_writer.cpp
        card_choice.cpp demands.cpp gpu_layout.cpp node_layout.cpp plan.cpp planner.cpp
        advice.cpp cost_model.cpp
    PUBLIC moe_core
    PRIVATE PkgConfig::hwloc tomlplusplus::tomlplusplus)
moe_needs(moe_placement ${hwloc_LINK_LIBRARIES} tomlplusplus::tomlplusplus)
# A plan takes milliseconds, and the parsers are slow to optimise.
target_compile_options(moe_placement PRIVATE -O1)
