# llama-server with Elbowroom in front of it, at http://127.0.0.1:8787/v1.
# To change the model or the window, copy .env.example to .env. See docs/docker.md.
name: elbowroom

services:
  llama:
    image: ${LLAMA_IMAGE:-ghcr.io/ggml-org/llama.cpp:server}
    # One slot and a similarity of 0.9 let agents that take turns keep their cache. See docs/cache.md.
    command: >-
      --host 0.0.0.0 --port 8080
      --hf-repo ${LLAMA_MODEL:-unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M}
      --ctx-size ${LLAMA_WINDOW:-16384}
      --cache-ram ${LLAMA_CACHE_RAM:-8192}
      --parallel 1 --slot-prompt-similarity 0.9
      ${LLAMA_FLAGS:-}
    environment:
      LLAMA_CACHE: /models
      HF_TOKEN:
    volumes:
      - models:/models
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/health"]
      interval: 15s
      start_period: 30m # the first start downloads the model
    restart: unless-stopped

  elbowroom:
    build: .
    environment:
      ELBOWROOM_UPSTREAM: http://llama:8080
      ELBOWROOM_KV_CACHE: split
      ELBOWROOM_CLIENT_KEYS:
    ports:
      - 127.0.0.1:${ELBOWROOM_PORT:-8787}:8787
    # The proxy need not wait for a healthy server. It answers 503 with Retry-After until the server listens.
    depends_on: [llama]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # running streams get 30 s to finish
    restart: unless-stopped

volumes:
  models:
