# The artifacts go to an S3 server, and no two containers share a volume.
x-alone: &alone
  environment:
    BETATRON_ARTIFACT_URL: s3://test:s3cret@betatron/artifacts?endpoint=http://s3:8333&region=us-east-1
  volumes: !override [/cache, /tmp]

services:
  migrate: *alone
  api: *alone
  simulation: *alone
  training: *alone
  inference: *alone
  evaluation: *alone
  s3:
    image: ${S3_IMAGE:-docker.io/chrislusf/seaweedfs}
    command: [server, -s3, -dir=/data, -master.telemetry=false, -master.volumeSizeLimitMB=1000, -volume.max=50]
    environment: {AWS_ACCESS_KEY_ID: test, AWS_SECRET_ACCESS_KEY: s3cret}
    networks: [inside]
