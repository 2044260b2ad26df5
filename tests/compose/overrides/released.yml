# For the last release's docker-compose.yml, which has no variables for its images.
x-released: &released
  image: betatron-test-released
  build: !reset null
  pull_policy: never

services:
  migrate: *released
  api: *released
  simulation: *released
  training: *released
  inference: *released
  evaluation: *released
  redis: {image: "${REDIS_IMAGE:-docker.io/library/redis:8}"}
  postgres: {image: "${POSTGRES_IMAGE:-docker.io/library/postgres:17}"}
