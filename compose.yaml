# MODELS=/srv/models MODEL=Qwen3.5-35B-A3B-Q4_K_M.gguf docker compose up --build
services:
  moe:
    build: .
    image: libmoe
    # In a container the server listens everywhere, so it checks a request's Host only if it is given names.
    command: ["-m", "/models/${MODEL:?name a file or folder within MODELS}", "-np", "${SEQUENCES:-1}",
              "--allowed-hosts", "${ALLOWED_HOSTS:-localhost}"]
    environment:
      MOE_API_KEY: ${MOE_API_KEY:-}
      LLAMA_API_KEY: ${LLAMA_API_KEY:-}
    ports:
      - "127.0.0.1:8080:8080" # For other machines, drop the address and set MOE_API_KEY.
    volumes:
      - ${MODELS:?name the folder that holds your models}:/models:ro
      - cache:/cache
    cap_add:
      - SYS_NICE # lets memory be bound to NUMA nodes
    ulimits:
      memlock: -1 # and pinned for the GPU
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  cache:
