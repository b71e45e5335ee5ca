#include "moe-run/flags/foreign_flags.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "libmoe/text/jinja/strings.h"
#include "moe-run/flags/flag_values.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

// A flag is written with all of its spellings, and then with what it takes:
//
//     -v,--verbose            nothing, or a word such as on or 0
//     --prio=N                a value
//     --webui=[NAME]          perhaps a value
//     --spec-replace=A+B      two values
//     --top-n-sigma=-1|0      a value, of which these are neutral

/// These change neither the answers nor who gets them.
constexpr std::string_view not_needed[] = {
    // Threads, which follow from the machine.
    R"(-tb,--threads-batch=N  -tgb,--threads-gen-batch=N  --threads-http=N  --numa=[MODE]  --cpu-affinity
       --prio=N  --prio-batch=N  --poll=N  --poll-batch=N  --cpu-strict=N  --cpu-strict-batch=N)",

    // Loading, which has one way.
    R"(-mmp,--mmap  --no-mmap  --mlock  -dio,--direct-io  -ndio,--no-direct-io  -lm,--load-mode=MODE
       -lzm,--lazy-mode=MODE  --no-host  --repack  -nr,--no-repack  -rtr,--run-time-repack
       -thp,--transparent-huge-pages  --defer-experts  --prefetch-experts  --prefetch-experts-threads=N
       --check-tensors  -vq,--validate-quants  -w,--warmup  --no-warmup  -wb,--warmup-batch)",

    // Kernels and schedules, which the engine chooses.
    R"(-fa,--flash-attn  -no-fa,--no-flash-attn  -mla,--mla-use,--mla-attn=N
       -amb,--attention-max-batch,--attn-max-batch=N  -fmoe,--fused-moe  -no-fmoe,--no-fused-moe
       -no-fug,--no-fused-up-gate  -no-mmad,--no-fused-mul-multiadd  -mqkv,--merge-qkv
       -muge,--merge-up-gate-experts,--merge-up-gate-exps  -fdn,--fused-delta-net=N  -rcache,--rope-cache
       -gr,--graph-reuse  -no-gr,--no-graph-reuse  -sas,--scheduler-async  -smgs,--split-mode-graph-scheduling
       -smf16,--split-mode-f16  -smf32,--split-mode-f32  -grt,--graph-reduce-type=TYPE
       -gap,--graph-attn-precision=TYPE  -cuda,--cuda-params=TEXT  -bs,--backend-sampling  --peg)",

    // Placement, which is planned.
    R"(-fit,--fit  -fitp,--fit-print  --op-offload  -nopo,--no-op-offload  -op,--offload-policy=LIST
       -ooae,--offload-only-active-experts  -no-ooae,--no-offload-only-active-experts  -kvo,--kv-offload
       --max-gpu=N  -mea,--max-extra-alloc=N  -wgt,--worst-graph-tokens=N  --print-overrides)",

    // The KV cache and the reuse of prompts, which need no tuning.
    R"(--swa-full  --swa-compress  -kvu,--kv-unified  -no-kvu,--no-kv-unified  -dt,--defrag-thold=X
       -khad,--k-cache-hadamard  -vhad,--v-cache-hadamard  --no-context-shift  --keep=N  --cache-reuse=N
       -ctxcp,-ctx-ckpt,--ctx-checkpoints,--swa-checkpoints=N  -cpent,--checkpoint-every-n-tokens=N
       -cms,--checkpoint-min-step=N  -ctx-ckpt-i,--ctx-checkpoints-interval=N
       -ctx-ckpt-t,--ctx-checkpoints-tolerance=N  -ctx-ckpt-e,--ctx-checkpoints-eviction=MODE
       --cache-idle-slots  --no-cache-idle-slots  -crs,--cache-ram-similarity=X  -cram-n-min,--cache-ram-n-min=N
       -sps,--slot-prompt-similarity=X  --slot-save-path=PATH  --reasoning-tokens=TEXT
       --prompt-cache=FILE  --prompt-cache-all  --prompt-cache-ro)",

    // The tuning of speculative decoding, which goes by what it measures.
    R"(--spec-default  --spec-autotune  --spec-stage=TEXT  --spec-replace=A+B
       --spec-ckpt-mode,--recurrent-ckpt-mode=MODE  -draft,--draft-params=TEXT
       -mtp,--mtp,--multi-token-prediction  -no-mtp,--no-multi-token-prediction  --dflash  --eagle3
       -mtprot,--mtp-requantize-output-tensor=TYPE
       --draft-min,--draft-n-min,--spec-draft-n-min=N
       --draft-p-min,--spec-draft-p-min=X  -ps,--p-split,--draft-p-split,--spec-draft-p-split=X
       --spec-draft-sampling=MODE  --spec-draft-backend-sampling  --no-spec-draft-backend-sampling
       -cd,--ctx-size-draft=N  --spec-draft-n-ubatch=N
       -ctkd,--cache-type-k-draft,--spec-draft-type-k=TYPE  -ctvd,--cache-type-v-draft,--spec-draft-type-v=TYPE
       -devd,--device-draft,--spec-draft-device=LIST  -ngld,--gpu-layers-draft,--n-gpu-layers-draft,--spec-draft-ngl=N
       -otd,--override-tensor-draft,--spec-draft-override-tensor=RULE  -cmoed,--cpu-moe-draft,--spec-draft-cpu-moe
       -ncmoed,--n-cpu-moe-draft,--spec-draft-n-cpu-moe,--spec-draft-ncmoe=N
       -td,--threads-draft,--spec-draft-threads=N  -tbd,--threads-batch-draft,--spec-draft-threads-batch=N
       -Cd,--cpu-mask-draft,--spec-draft-cpu-mask=MASK  -Cbd,--cpu-mask-batch-draft,--spec-draft-cpu-mask-batch=MASK
       -Crd,--cpu-range-draft,--spec-draft-cpu-range=CPUS
       -Crbd,--cpu-range-batch-draft,--spec-draft-cpu-range-batch=CPUS
       --cpu-strict-draft,--spec-draft-cpu-strict=N  --cpu-strict-batch-draft,--spec-draft-cpu-strict-batch=N
       --prio-draft,--spec-draft-prio=N  --prio-batch-draft,--spec-draft-prio-batch=N
       --poll-draft,--spec-draft-poll=N  --poll-batch-draft,--spec-draft-poll-batch=N
       --spec-ngram-size-n=N  --spec-ngram-size-m=N  --spec-ngram-min-hits=N
       --spec-ngram-mod-n-min=N  --spec-ngram-mod-n-max=N  --spec-ngram-mod-n-match=N
       --spec-ngram-simple-size-n=N  --spec-ngram-simple-size-m=N  --spec-ngram-simple-min-hits=N
       --spec-ngram-map-k-size-n=N  --spec-ngram-map-k-size-m=N  --spec-ngram-map-k-min-hits=N
       --spec-ngram-map-k4v-size-n=N  --spec-ngram-map-k4v-size-m=N  --spec-ngram-map-k4v-min-hits=N
       --suffix-pattern-len=N  --suffix-max-depth=N  --suffix-corpus=FILE
       -lcs,--lookup-cache-static=FILE  -lcd,--lookup-cache-dynamic=FILE)",

    // Logs and looks.
    R"(-v,--verbose,--log-verbose  -lv,--verbosity,--log-verbosity=N  --verbose-prompt  --minilog
       --log-disable  --log-enable  --log-test  --log-new  --log-append  --log-file=FILE  -ld,--logdir=PATH
       --log-format=FORMAT  --log-jsonl  --no-log-jsonl  --log-colors  -co,--color  --log-prefix  --no-log-prefix
       --log-timestamps  --no-log-timestamps  --perf  --no-perf  --show-timings  --no-show-timings  --progress
       --display-prompt  --no-display-prompt  -ptc,--print-token-count=N  -dkvc,--dump-kv-cache  --delay=N)",

    // What we do in any case.
    R"(--jinja  --no-jinja  -cnv,--conversation  -mli,--multiline-input  --simple-io  --no-escape  --penalize-nl
       --prefill-assistant  --no-skip-chat-parsing  -ptcall,--parallel-tool-calls  --send-done
       -cb,--cont-batching  -nocb,--no-cont-batching  --metrics  --no-cors-credentials  --ids  --no-bos)",

    // Parts of llama.cpp's server that ours does not have.
    R"(--ui,--webui=[NAME]  --ui-config,--webui-config=JSON
       --ui-config-file,--webui-config-file=FILE  --ui-mcp-proxy,--webui-mcp-proxy
       --no-ui-mcp-proxy,--no-webui-mcp-proxy  -no-ag,--no-agent  --props  --slots  --no-slots  --tags=LIST
       --reuse-port)",

    // Settings of features that are off, since the flag that turns each on is refused.
    R"(--dry-base=X  --dry-allowed-length=N  --dry-penalty-last-n=N  --dry-sequence-breaker=TEXT  --xtc-threshold=X
       --mirostat-lr=X  --mirostat-ent=X  --dynatemp-exp=X  --adaptive-decay=X  --adaptive-updt-w-cur
       --cfg-negative-prompt=TEXT  --cfg-negative-prompt-file=FILE  --banned-n=N  --allowlist-keyword=TEXT
       --allowlist-keyword-delay=N  --reasoning-budget-message=TEXT  -gaw,--grp-attn-w=N  --spm-infill
       --lora-init-without-apply  --control-vector-layer-range=FIRST+LAST
       --mmproj-auto  --no-mmproj,--no-mmproj-auto  --mmproj-offload  --no-mmproj-offload  -mmdev,--mmproj-device=NAME
       --image-min-tokens=N  --image-max-tokens=N  --mtmd-batch-max-tokens=N  --mtmd-kq-type=TYPE  -tm,--threads-mtmd=N
       --video-fps=X  --video-timestamp-interval=N  --video-ffmpeg-dir=PATH  --media-path=PATH
       --attention=TYPE  --embd-normalize=N  --embd-output-format=FORMAT  --embd-separator=TEXT
       --cls-separator=TEXT  --models-memory-margin=N  --models-autoload  --no-models-autoload
       --tools-runtime=NAME  --connect-code=CODE  --sqlite-zstd-ext-file=FILE)",

    // Settings of architectures that we refuse to load.
    R"(-ger,--grouped-expert-routing  -dsa,--dsa  -dsatk,--dsa-top-k=N  -fidx,--fused-indexer-topk
       -ictk,--indexer-cache-type-k=TYPE)",
};

struct Refused {
    std::string_view flags;
    std::string_view way_out;
};

/// To ignore these would change the answers, the safety of a server, or what the user has set aside.
constexpr Refused refused[] = {
    // Answers.
    {R"(--typical,--typical-p=1  --tfs=1  --top-nsigma,--top-n-sigma=-1|0  --xtc-probability=0  --mirostat=0
        --dynatemp-range=0  --adaptive-target=-1  --cfg-scale=1)",
     "sample with --temp, --top-k, --top-p and --min-p"},
    {"--dry-multiplier=0", "curb repetition with --presence-penalty or --repeat-penalty"},
    {"--grammar=TEXT  --grammar-file=FILE", "give a JSON Schema with --json-schema"},
    {R"(--banned-string-file=FILE  --allowlist-unicode-rule=RULE  --allowlist-pieces=TEXT
        --expiring-logit-bias-file=FILE)",
     "steer single tokens with --logit-bias"},
    {"--reasoning-format=auto|deepseek  --skip-chat-parsing",
     "leave it out; reasoning and tool calls get fields of their own, and /v1/completions gives the plain text"},
    {"--reasoning-preserve  --no-reasoning-preserve", "set the template's own variable with --chat-template-kwargs"},
    {"--no-prefill-assistant", "leave it out; a last message of the assistant's is continued"},
    {"--in-prefix=TEXT  --in-suffix=TEXT  --in-prefix-bos  --infill",
     "write the whole prompt with --raw, or the format with --chat-template-file"},
    {"-sp,--special", "leave it out; control tokens are never printed"},
    {"--context-shift", "leave it out; a full context ends the answer, so raise -c"},

    // The model.
    {R"(--rope-scaling=TYPE  --rope-scale=X  --rope-freq-base=0  --rope-freq-scale=0  --yarn-orig-ctx=0
        --yarn-ext-factor=-1  --yarn-attn-factor=-1  --yarn-beta-slow=-1  --yarn-beta-fast=-1  -gan,--grp-attn-n=1)",
     "RoPE follows the model's file, so use a file that was made for the longer context"},
    {"-okv,--override-kv=TEXT", "change a copy of the file with gguf-set-metadata"},
    {"-ser,--smart-expert-reduction=-1,0", "leave it out; every expert that the router chooses runs"},
    {"--lora=FILE  --lora-scaled=FILE+[X]", "merge the adapter into the model with llama-export-lora"},
    {"--control-vector=FILE  --control-vector-scaled=FILE+[X]", "leave it out, and steer with --system-prompt"},
    {"-mm,--mmproj=FILE  -mmu,--mmproj-url=URL  --image,--audio,--video=FILE",
     "leave it out, and the model runs on text alone"},
    {"-mu,--model-url=URL  --docker-repo=NAME", "use -hf OWNER/NAME, or download the file and name it with -m"},
    {"-dr,--dry-run=[NAME]", "for a dry run use moe-run plan, and for a download -hf OWNER/NAME"},
    {R"(--gpt-oss-20b-default  --gpt-oss-120b-default  --fim-qwen-1.5b-default  --fim-qwen-3b-default
        --fim-qwen-7b-default  --fim-qwen-7b-spec  --fim-qwen-14b-spec  --fim-qwen-30b-default  --embd-gemma-default
        --vision-gemma-4b-default  --vision-gemma-12b-default  --tts-oute-default)",
     "name the model with -hf OWNER/NAME"},

    // The machine.
    {"-C,-cm,--cpu-mask=0  -Cb,--cpu-mask-batch=0  -Cr,-cr,--cpu-range=CPUS  -Crb,--cpu-range-batch=CPUS",
     "start moe-run under taskset or numactl, and it keeps to those cores"},
    {"-nkvo,--no-kv-offload", "a layer's KV cache is where its attention runs, so save VRAM with -c, -ctk or -ngl"},
    {"-ncffn,--n-cpu-ffn=0", "keep whole layers on the CPU with -ngl"},
    {R"(-ctk-first,--cache-type-k-first=TEXT  -ctk-last,--cache-type-k-last=TEXT
        -ctv-first,--cache-type-v-first=TEXT  -ctv-last,--cache-type-v-last=TEXT)",
     "-ctk and -ctv set one type for all layers"},
    {"-gfm,--gpu-fit-margin=LIST", "use --fit-target, or give each GPU a budget in a placement file"},
    {"-rpc,--rpc=LIST", "leave it out; a model runs on one machine"},
    {"--list-devices", "moe-run plan and moe-run selftest list the GPUs"},

    // The server.
    {"--ssl-key-file=FILE  --ssl-cert-file=FILE", "put a proxy with TLS before the server (docs/access.md)"},
    {"--api-prefix=PATH  --path=PATH", "a proxy can serve files and add a prefix (docs/access.md)"},
    {"--cors-methods=*  --cors-headers=*  --cors-credentials", "choose who may ask with --cors-origins and --api-key"},
    {"--rerank,--reranking", "leave it out; the server writes text and gives embeddings"},
    {"--pooling=last|none", "only embedding models that pool their last token can be served"},
    {"--tools=LIST  -ag,--agent  --mcp-servers-config=FILE  --mcp-servers-json=JSON",
     "the server runs no tools, so give them to your client"},
    {"--connect", "reach the server through SSH or a proxy"},
    {"--log-prompts-dir=PATH  --sql-save-file=FILE", "the server stores no prompts, so log them in a proxy"},

    // Other tools.
    {"-pg=P,N  -gp=P,N  -npp=LIST  -ntg=LIST  -npl=LIST  -pps  -tgs  -nrep,--n-repetitions=N",
     "moe-run bench takes the lengths of prompts with -p, of answers with -n, and of the context before them with -d"},
    {"-oe,--output-err=none  --output-format=FORMAT", "moe-run bench writes one format, chosen with -o"},
    {R"(--perplexity,--all-logits  --ppl-stride=0  --ppl-output-type=0  --chunk,--from-chunk=0  --kl-divergence
        --save-all-logits,--kl-divergence-base=FILE  --save-logits  --logits-output-dir=PATH)",
     "moe-run perplexity scores a text in plain chunks, and moe-run logits writes logits to compare"},
    {"--server-base=URL", "the chat runs its own model, so ask a server with any OpenAI client"},
    {"--stdin", "use -f -"},
    {"--show-count", "count the ids with wc -w"},
    {"-cl,--cache-list", "downloads are in $MOE_CACHE, or else in ~/.cache/libmoe"},
    {"--license  --completion-bash", "see --help"},
    {R"(--hellaswag  --hellaswag-tasks=N  --winogrande  --winogrande-tasks=N  --multiple-choice
        --multiple-choice-tasks=N  --in-file=FILE  -ofreq,--output-frequency=N  --save-frequency=N  --process-output
        --output-tensor-name=NAME  --output-draft,--draft-output,--draft-output-file=FILE  --ppl  --no-ppl
        --show-statistics  --parse-special  --positive-file=FILE  --negative-file=FILE  --pca-batch=N  --pca-iter=N
        --method=NAME  --context-file=FILE  --chunk-size=N  --chunk-separator=TEXT  --junk=N  --pos=N
        -ns,--sequences=N  --check  --tensor-filter=REGEX  --spec-synth-len=X  --spec-synth-rates=LIST
        -mv,--model-vocoder=FILE  -hfv,-hfrv,--hf-repo-v=REPO  -hffv,--hf-file-v=FILE  --tts-use-guide-tokens
        --tts-speaker-file=FILE  --tts-lang=NAME  --diffusion-steps=N  --diffusion-visual  --diffusion-eps=X  --diffusion-algorithm=N
        --diffusion-alg-temp=X  --diffusion-block-length=N  --diffusion-cfg-scale=X  --diffusion-add-gumbel-noise=X
        -lr,--learning-rate=X  -lr-min,--learning-rate-min=X  -decay-epochs,--learning-rate-decay-epochs=X
        -wd,--weight-decay=X  -val-split,--val-split=X  -epochs,--epochs=N  -opt,--optimizer=NAME)",
     "moe-run has no such tool, so use llama.cpp's own"},
};

ForeignFlag flag_of(std::string_view entry, std::string_view way_out) {
    const std::vector<std::string> halves = split_list(entry, "=");
    ForeignFlag flag = {split_list(halves.front()), {}, std::string(way_out)};
    if (halves.size() > 1) {
        const std::string& takes = halves.back();
        flag.arity.most = 1 + std::ranges::count(takes, '+');
        flag.arity.least = flag.arity.most - std::ranges::count(takes, '[');
        flag.neutral = lower_case(takes) == takes ? split_list(takes, "|") : std::vector<std::string>();
    }
    return flag;
}

bool is_same_value(const std::string& given, const std::string& neutral) {
    const auto number_in = [](const std::string& text) {
        char* end = nullptr;
        const double number = std::strtod(text.c_str(), &end);
        return !text.empty() && *end == '\0' ? std::optional(number) : std::nullopt;
    };
    return lower_case(given) == neutral || (number_in(given) && number_in(given) == number_in(neutral));
}

}  // namespace

bool ForeignFlag::is_harmless_with(const std::string& value) const {
    return way_out.empty() || (arity.most == 0 && switch_state(value) == false) ||
           std::ranges::any_of(neutral, [&](const std::string& each) { return is_same_value(value, each); });
}

const std::vector<ForeignFlag>& foreign_flags() {
    static const std::vector<ForeignFlag> all = [] {
        std::vector<ForeignFlag> flags;
        const auto add = [&](std::string_view entries, std::string_view way_out) {
            for (const std::string_view entry : jinja::split(entries, std::nullopt)) {
                flags.push_back(flag_of(entry, way_out));
            }
        };
        for (const std::string_view entries : not_needed) {
            add(entries, "");
        }
        for (const auto& [entries, way_out] : refused) {
            add(entries, way_out);
        }
        return flags;
    }();
    return all;
}

}  // namespace moe::program
