FROM betatron-stand-in/debian
COPY local /usr/local
VOLUME /data
ENTRYPOINT ["weed"]
