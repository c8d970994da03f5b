# A second llama-server, with the conversations spread over both:
#
#   docker compose -f docker-compose.yml -f config/compose.two-servers.yml up
#
# To give each a GPU, set LLAMA_IMAGE=ghcr.io/ggml-org/llama.cpp:server-cuda and name one more file with -f:
#
#   services:
#     llama:
#       gpus: [{ driver: nvidia, device_ids: ["0"] }]
#     llama2:
#       gpus: [{ driver: nvidia, device_ids: ["1"] }]
#
# Paths are relative to the first file.
services:
  llama2:
    extends:
      file: docker-compose.yml
      service: llama
    depends_on:
      llama:
        condition: service_healthy # by then the model is in the volume that they share

  elbowroom:
    environment:
      ELBOWROOM_UPSTREAM: http://llama:8080,http://llama2:8080
