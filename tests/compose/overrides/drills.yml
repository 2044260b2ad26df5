# Adds the job kinds of tests/support/drills.py, and the folder through which a test holds their steps.
x-drills: &drills
  environment: {BETATRON_KINDS: drills, PYTHONPATH: /drills}
  volumes: ["./tests/support/drills.py:/drills/drills.py:ro", "${GATES}:/gates"]

services:
  api: *drills
  evaluation: *drills
