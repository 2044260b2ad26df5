FROM betatron-stand-in/debian
COPY local /usr/local
RUN useradd --system --uid 999 redis && install -d -o redis -g redis /data
VOLUME /data
WORKDIR /data
