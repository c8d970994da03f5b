# SMG between Elbowroom and two llama-servers. Add more workers to its --worker-urls.
# Clients must then use the model's name as /v1/models lists it.
#
#   docker compose -f docker-compose.yml -f config/compose.two-servers.yml -f config/compose.smg.yml up
services:
  smg:
    build:
      dockerfile_inline: |
        FROM python:3.11-slim
        RUN pip install --no-cache-dir smg==1.13.0
        USER 10001
    # This policy keeps each of Elbowroom's routing keys on one worker.
    command: >-
      smg launch --host 0.0.0.0 --port 30000
      --policy manual --assignment-mode min_group --disable-tokenizer-autoload
      --worker-urls http://llama:8080 http://llama2:8080
    depends_on:
      llama:
        condition: service_healthy
      llama2:
        condition: service_healthy
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  elbowroom:
    environment:
      ELBOWROOM_UPSTREAM: http://smg:30000
