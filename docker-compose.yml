# `make up` runs this. The three secrets have no defaults: see docs/deployment.md.
name: betatron

x-settings: &settings
  BETATRON_DATABASE_URL: postgresql://betatron:${POSTGRES_PASSWORD:?run make up, or set it in .env}@postgres:5432/betatron
  BETATRON_BROKER_URL: redis://:${REDIS_PASSWORD:?run make up, or set it in .env}@redis:6379/0
  BETATRON_ARTIFACT_URL: file:///artifacts
  BETATRON_LATTICE_FILES: ${BETATRON_LATTICE_FILES:+/lattices}
  BETATRON_LEASE_SECONDS:
  BETATRON_MAX_QUEUED_STEPS:
  BETATRON_MAX_UPLOAD_BYTES:

# A folder of yours, if you name one. Otherwise nothing reads it.
x-lattice-files: &lattice-files ${BETATRON_LATTICE_FILES:-cache}:/lattices:ro

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]
  restart: unless-stopped
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-betatron: &betatron
  <<: *confined
  image: ${BETATRON_IMAGE:-betatron}
  pull_policy: never
  init: true
  read_only: true
  environment: *settings
  volumes: ["artifacts:/artifacts", "cache:/cache", /tmp, *lattice-files]
  depends_on: &started
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *betatron
  cpus: ${WORKER_CPUS:-0}
  mem_limit: ${WORKER_MEMORY:-0}
  memswap_limit: ${WORKER_MEMORY:-0}
  depends_on:
    <<: *started
    lattices: {condition: service_completed_successfully}
  healthcheck:
    # A worker touches this file each time that it reaches the broker.
    test: [CMD-SHELL, "find /tmp/betatron-worker-*/healthy -mmin -1 | grep -q ."]
    interval: 10s
    start_period: 60s

services:
  migrate:
    <<: *betatron
    # The others run the same image.
    build:
      context: .
      dockerfile: docker/Dockerfile
      args: [PYTHON_IMAGE, KERNELS_FROM]
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  # Downloads the built-in lattices' files, once, since the workers can't.
  lattices:
    <<: *betatron
    entrypoint: [python, /opt/source/docker/image/fetch_lattices.py]
    environment:
      BETATRON_LATTICE_FILES: ${BETATRON_LATTICE_FILES:+/lattices}
    volumes: ["cache:/cache", *lattice-files]
    networks: [outside]
    restart: "no"
    depends_on: {}

  # For `make backup` and `make restore`. It is root, to use both your folder and the volume.
  maintenance:
    <<: *betatron
    profiles: [maintenance]
    entrypoint: [sh, -c]
    environment:
      <<: *settings
      BETATRON_API_KEY: ${BETATRON_API_KEY:?run make up, or set it in .env}
    volumes: ["artifacts:/artifacts", /tmp]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE]
    restart: "no"

  api:
    <<: *betatron
    command: [api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      BETATRON_API_KEY: ${BETATRON_API_KEY:?run make up, or set it in .env}
    networks: [inside, outside]
    ports: ["${BETATRON_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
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
    image: ${REDIS_IMAGE:-docker.io/library/redis:8}
    user: redis
    # It saves nothing: the queues are rebuilt from the database.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run make up, or set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make up, or set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  postgres:
    <<: *confined
    image: ${POSTGRES_IMAGE:-docker.io/library/postgres:17}
    user: postgres
    command: [postgres, -c, max_connections=300]
    shm_size: 256mb
    environment:
      POSTGRES_USER: betatron
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make up, or set it in .env}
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
