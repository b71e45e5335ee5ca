// Which files a name stands for.
#include "libmoe/hub/choice.h"

#include "core/units.h"
#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"

namespace moe::test {
namespace {

/// Each file holds its own path.
struct Chooser : HubUser {
    void publish(const std::vector<std::string>& paths) {
        for (const std::string& path : paths) {
            server.files[path] = path;
        }
    }

    std::string chosen(std::string_view quant) const { return read_file(fetch(fmt::format("owner/model{}", quant))); }

    void check_refused(std::string_view name, const std::string& words) const {
        check_error(Error::Kind::bad_input, words, [&] { fetch(name); });
    }
};

TEST_CASE_FIXTURE(Chooser, "a quantisation matches a whole word of the name, in any case") {
    publish({"m-BF16.gguf", "m-F16.gguf", "m-IQ4_XS.gguf", "m-Q4_K_M.gguf", "m-Q6_K_L.gguf", "m-UD-Q4_K_M.gguf",
             "m-UD-Q4_K_XL.gguf", "m.q6_k.gguf", "mmproj-F32.gguf", "README.md"});
    CHECK(chosen(":Q6_K") == "m.q6_k.gguf");
    CHECK(chosen(":f16") == "m-F16.gguf");
    CHECK(chosen(":bf16") == "m-BF16.gguf");
    CHECK(chosen(":Q4_K_M") == "m-Q4_K_M.gguf");
    CHECK(chosen(":UD-Q4_K_M") == "m-UD-Q4_K_M.gguf");
    CHECK(chosen(":Q4_K_XL") == "m-UD-Q4_K_XL.gguf");
    CHECK(chosen(":m-Q6_K_L.gguf") == "m-Q6_K_L.gguf");
    check_refused("owner/model:F32",
                  "owner/model has no F32; it has BF16, F16, IQ4_XS, Q4_K_M, Q6_K, Q6_K_L, UD-Q4_K_M, UD-Q4_K_XL");
}

TEST_CASE_FIXTURE(Chooser, "the default is about four bits a weight, or else the nearest above") {
    std::string expected;
    SUBCASE("Q4_K_M") {
        publish({"m-Q2_K.gguf", "m-Q4_K_S.gguf", "m-Q8_0.gguf", expected = "m-Q4_K_M.gguf"});
    }
    SUBCASE("Q8_0") {
        publish({"m-Q2_K.gguf", "m-F16.gguf", expected = "m-Q8_0.gguf"});
    }
    SUBCASE("no projector, draft block or importance matrix") {
        publish({"mmproj-Q8_0.gguf", "mtp-m-Q4_K_M.gguf", "imatrix.gguf", expected = "the-only-model.gguf"});
    }
    SUBCASE("no draft head") {
        publish({"eagle3-m-Q4_K_M.gguf", "dflash-m-Q4_K_M.gguf", "DSpark-m-Q4_K_M.gguf", "m-DFlash-Q4_K_M.gguf",
                 "MTP/m-Q4_K_M.gguf", expected = "the-whole-model-Q8_0.gguf"});
    }
    SUBCASE("a model that includes its draft head") {
        publish({"m-MTP-Q8_0.gguf", expected = "m-MTP-Q4_K_M.gguf"});
    }
    SUBCASE("MXFP4") {
        publish({"m-BF16.gguf", "m-Q8_0.gguf", expected = "m-MXFP4_MOE.gguf"});
    }
    SUBCASE("IQ4_XS") {
        publish({"m-BF16.gguf", "m-IQ4_KS.gguf", expected = "m-IQ4_XS.gguf"});
    }
    SUBCASE("Q4_0") {
        publish({"m-BF16.gguf", "m-Q6_K.gguf", expected = "m-Q4_0.gguf"});
    }
    SUBCASE("the nearest below, if there is none above") {
        publish({"m-IQ1_S.gguf", "m-Q2_K.gguf", expected = "m-UD-Q3_K_XL.gguf"});
    }
    CHECK(chosen("") == expected);
    CHECK(chosen(":latest") == expected);
}

TEST_CASE_FIXTURE(Chooser, "what may be a draft head has to be named in full") {
    publish({"m-Q4_K_M.gguf", "m-MTP-Q8_0.gguf"});
    check_refused("owner/model:Q8_0", "it has Q4_K_M, m-MTP-Q8_0");
    CHECK(chosen(":m-MTP-Q8_0") == "m-MTP-Q8_0.gguf");
}

TEST_CASE("a file nearly as large as the model is no draft head") {
    const auto default_beside_bf16 = [](uint64_t gibibytes) {
        const auto variants =
            hub::gguf_variants({{"m-BF16.gguf", 64 * gibibyte}, {"m-MTP-Q4_K_M.gguf", gibibytes * gibibyte}});
        return hub::find_variant(variants, "")->quant;
    };
    CHECK(default_beside_bf16(19) == "Q4_K_M");
    CHECK(default_beside_bf16(5) == "BF16");
}

TEST_CASE_FIXTURE(Chooser, "a draft head that an earlier release took for the model is forgotten") {
    std::string draft;
    SUBCASE("by its prefix") {
        draft = "eagle3-m-Q8_0.gguf";
    }
    SUBCASE("by a word in its name") {
        draft = "m-DFlash-Q8_0.gguf";
    }
    publish({draft, "m-mxfp4.gguf"});
    remember("Q8_0", draft, draft);
    const auto draft_path = remember("default", draft, draft);
    CHECK(chosen("") == "m-mxfp4.gguf");
    check_refused("owner/model:Q8_0", "has no Q8_0");
    CHECK(exists(draft_path));
    options.offline = true;
    CHECK(chosen("") == "m-mxfp4.gguf");
}

TEST_CASE_FIXTURE(Chooser, "a repository may be named by its address") {
    publish({"m-Q8_0.gguf"});
    CHECK(fetch("https://huggingface.co/owner/model") == fetch("hf.co/owner/model:Q8_0"));
}

TEST_CASE_FIXTURE(Chooser, "a cached quantisation does not become the default") {
    publish({"m-Q4_K_M.gguf", "m-Q8_0.gguf"});
    CHECK(chosen(":Q8_0") == "m-Q8_0.gguf");
    CHECK(chosen("") == "m-Q4_K_M.gguf");
}

TEST_CASE_FIXTURE(Chooser, "a split model arrives whole, from a list of several pages") {
    const std::vector<std::string> parts = {"Q8_0/m-00001-of-00003.gguf", "Q8_0/m-00002-of-00003.gguf",
                                            "Q8_0/m-00003-of-00003.gguf"};
    publish(parts);
    publish({"Q6_K/m-00001-of-00003.gguf", "Q6_K/m-00003-of-00003.gguf"});
    server.files_per_page = 2;

    const auto first = fetch("owner/model:Q8_0");
    CHECK(read_file(first) == parts.front());
    for (const std::string& part : parts) {
        CHECK(read_file(first.parent_path().parent_path() / part) == part);
    }
    CHECK(files_ending(".gguf").size() == parts.size());
    check_refused("owner/model:Q6_K", "has 2 of the 3 parts");
}

TEST_CASE_FIXTURE(Chooser, "a file's name may hold what a URL may not") {
    publish({"my model #1 100%?é-Q8_0.gguf"});
    CHECK(chosen("") == "my model #1 100%?é-Q8_0.gguf");
    CHECK(chosen("") == "my model #1 100%?é-Q8_0.gguf");
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(Chooser, "a file whose name leaves the cache or garbles a terminal is never fetched") {
    publish({"../../../../m-Q8_0.gguf", "a/../../m-Q8_0.gguf", folder / "m-Q8_0.gguf", "./m-Q8_0.gguf",
             "..\\m-Q8_0.gguf", "m\n-Q8_0.gguf", "\x1b[2Jm-Q8_0.gguf", std::string("m\0-Q8_0.gguf", 12),
             std::string(5000, 'm') + "-Q8_0.gguf"});
    check_refused("owner/model", "holds neither a GGUF model nor model.safetensors");
    CHECK(server.take_download_offsets().empty());
    CHECK(files_ending(".gguf").empty());
}

TEST_CASE_FIXTURE(Chooser, "a malformed name is refused before any request") {
    for (const char* name : {"", "model", "owner/", "/model", "../model", "owner/..", "owner/model/more", "owner/a b",
                             "owner/model:", "owner/model:../x", "owner/model?x=1"}) {
        check_refused(name, "expected OWNER/NAME or OWNER/NAME:QUANT");
    }
    CHECK(server.take_queries().empty());
}

TEST_CASE_FIXTURE(Chooser, "an unknown repository is named, beside the models that are at hand") {
    check_refused("owner/other", "owner/other does not exist, or is private or gated (HTTP 401)");
    publish({"m-Q8_0.gguf"});
    fetch();
    options.token = "hf_test";
    check_refused("owner/other", "(HTTP 404)");
    check_refused("owner/other", "one of owner/model, owner/model:Q8_0");
}

}  // namespace
}  // namespace moe::test
