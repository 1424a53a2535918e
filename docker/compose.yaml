# ./dev wheel 3.11 && docker compose -f docker/compose.yaml up --build --exit-code-from trainer
services:
  daemon:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: envring
    pull_policy: build
    stop_grace_period: 320s # the envs get five minutes to close
    network_mode: none
    volumes:
      - socket:/run/envring
      - ./envring.toml:/etc/envring.toml:ro

  # Any image will do that has the same version of envring and runs as the same uid.
  trainer:
    image: envring
    pull_policy: never
    command: [python, /examples/first_ready.py, --attach, cartpoles]
    depends_on:
      daemon:
        condition: service_healthy
    volumes:
      - socket:/run/envring
      - ../examples:/examples:ro

volumes:
  socket:
