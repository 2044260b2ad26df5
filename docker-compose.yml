# docker compose up --build --scale training=4
# The three secrets have no defaults: see docs/deployment.md.
name: betatron

x-urls: &urls
  BETATRON_DATABASE_URL: postgresql://betatron:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/betatron
  BETATRON_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  BETATRON_ARTIFACT_URL: file:///artifacts

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]
  restart: unless-stopped

x-betatron: &betatron
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  environment: *urls
  volumes: ["artifacts:/artifacts", "cache:/cache", /tmp]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *betatron
  healthcheck:
    # A worker touches this file each time that it reaches the broker.
    test: [CMD-SHELL, "find /tmp/betatron-worker-*/healthy -mmin -1 | grep -q ."]
    interval: 15s
    start_period: 60s

services:
  migrate:
    <<: *betatron
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *betatron
    command: [api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *urls
      BETATRON_API_KEY: ${BETATRON_API_KEY:?set it in .env}
    networks: [inside, outside]
    ports: ["${BETATRON_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      start_period: 60s

  simulation:
    <<: *worker
    command: [worker, simulation]

  training:
    <<: *worker
    command: [worker, training]

  inference:
    <<: *worker
    command: [worker, inference, --concurrency, "2"]

  evaluation:
    <<: *worker
    command: [worker, evaluation]

  redis:
    <<: *confined
    image: docker.io/library/redis:8
    user: redis
    # It saves nothing: the queues are rebuilt from the database.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  postgres:
    <<: *confined
    image: docker.io/library/postgres:17
    user: postgres
    command: [postgres, -c, max_connections=300]
    shm_size: 256mb
    environment:
      POSTGRES_USER: betatron
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first, temporary server answers on the socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, betatron]
      interval: 5s
      start_period: 60s

networks:
  inside: {internal: true}
  outside: {}

volumes:
  artifacts: {}
  cache: {}
  database: {}
