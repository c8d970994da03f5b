# Adds a cloud route beside the local model. Put both keys in .env, then:
#
#   docker compose -f docker-compose.yml -f config/compose.cloud.yml up
#
# With -f, Compose reads an override file only if you name it too. Paths are relative to the first file.
services:
  elbowroom:
    environment:
      ELBOWROOM_CONFIG: /etc/elbowroom.toml
      ELBOWROOM_UPSTREAM: !reset null
      ELBOWROOM_KV_CACHE: !reset null
      ELBOWROOM_ROUTES__LOCAL__UPSTREAM: http://llama:8080
      ELBOWROOM_ROUTES__LOCAL__KV_CACHE: split
      OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:?set it in .env}
      # Whoever reaches the proxy spends the cloud key, so clients need a key of their own.
      ELBOWROOM_CLIENT_KEYS: ${ELBOWROOM_CLIENT_KEYS:?set it in .env, as name=key}
    volumes:
      - ./config/local-and-cloud.toml:/etc/elbowroom.toml:ro
