# One image for every role: `api`, `worker SERVICE` and `migrate`. Build it from the repository's root.
# It contains MAD-X, under CERN's terms, and cpymad, under the GPL: don't publish it.
ARG PYTHON_IMAGE=docker.io/library/python:3.12-slim-bookworm
# An earlier build of this file. Its kernels are kept where their sources are the same.
ARG KERNELS_FROM=dependencies

# Only the resulting versions decide whether the dependencies are installed again.
# TensorFlow needs libclang only to be built, and py-rattler installs Redis for `betatron up`.
FROM ${PYTHON_IMAGE} AS requirements
RUN python3 -m venv /tools && /tools/bin/pip install --no-cache-dir uv
COPY pyproject.toml requirements.lock /
RUN echo hatchling | /tools/bin/uv pip compile --quiet --no-header --no-annotate - /pyproject.toml \
    --constraint /requirements.lock --no-emit-package libclang --no-emit-package py-rattler -o /requirements.txt

FROM ${PYTHON_IMAGE} AS dependencies
COPY --from=requirements /requirements.txt /opt/docker/
COPY docker/image/install-dependencies /opt/docker/
RUN /opt/docker/install-dependencies
ENV PATH=/opt/betatron/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
EXPOSE 8000
ENTRYPOINT ["/opt/source/docker/image/start"]
CMD ["--help"]

FROM ${KERNELS_FROM} AS earlier

# Gathered here, since each instruction on top of the dependencies takes seconds.
FROM scratch AS inputs
COPY --from=earlier /opt/kernels /kernels
COPY . /source

FROM dependencies
COPY --from=inputs / /opt
RUN /opt/source/docker/image/install-betatron
USER 10001
