# CUDA 12 is the last that has the P100. The runtime image brings cuBLAS.
ARG CUDA=12.9.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
ARG ARCHITECTURES="60-real;61-real;70-real;75-real;80-real;86-real;89-real;90"
COPY . /source
RUN /source/scripts/container package /packages -DMOE_TESTS=OFF -DMOE_CUDA=ON \
    "-DCMAKE_CUDA_ARCHITECTURES=${ARCHITECTURES}"

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
COPY scripts/container /usr/local/bin/moe-container
RUN --mount=from=build,source=/packages,target=/packages moe-container install /packages
# Downloads and measured rates.
ENV MOE_CACHE=/cache
EXPOSE 8080
# A large model takes minutes to load, and longer to download.
HEALTHCHECK --interval=30s --timeout=15s --start-period=60m CMD ["moe-container", "health"]
ENTRYPOINT ["moe-run", "serve", "--host", "0.0.0.0"]
