find_package(nlohmann_json 3.11 REQUIRED)

moe_library(moe_json SOURCES field.cpp json.cpp PUBLIC moe_core nlohmann_json::nlohmann_json)
