FROM betatron-stand-in/debian
COPY local /usr/local
COPY start-postgres /usr/local/bin/
ENV PGDATA=/var/lib/postgresql/data
RUN useradd --system --uid 999 postgres && install -d -m 700 -o postgres -g postgres $PGDATA
VOLUME $PGDATA
STOPSIGNAL SIGINT
ENTRYPOINT ["start-postgres"]
