# One image for every role: `api`, `worker SERVICE` and `migrate`. Build it from the repository's root.
# It contains MAD-X, under CERN's terms, and cpymad, under the GPL: don't publish it.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
RUN python3 -m venv /tools && /tools/bin/pip install --no-cache-dir uv && /tools/bin/uv venv /opt/betatron
# The root file system is read-only at run time, so bytecode is compiled now.
ENV VIRTUAL_ENV=/opt/betatron UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY pyproject.toml requirements.lock ./
RUN /tools/bin/uv pip install --constraint requirements.lock --requirement pyproject.toml
COPY README.md LICENSE ./
COPY shared shared
COPY services services
RUN /tools/bin/uv pip install --no-deps .

FROM ${BASE}
COPY --from=build /opt/betatron /opt/betatron
# A new volume takes its owner from the image's folder.
RUN useradd --uid 10001 --home-dir /cache --no-create-home betatron \
    && install -d -o betatron -g betatron /artifacts /cache
ENV PATH=/opt/betatron/bin:$PATH NUMBA_CACHE_DIR=/cache/numba
USER 10001
EXPOSE 8000
ENTRYPOINT ["betatron"]
CMD ["--help"]
