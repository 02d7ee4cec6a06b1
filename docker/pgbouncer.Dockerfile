# PgBouncer's makers publish no image, so this is Debian's package.

FROM debian:12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends pgbouncer \
    && rm -rf /var/lib/apt/lists/*
COPY pgbouncer.ini /etc/pgbouncer.ini
USER 65534:65534
CMD ["sh", "-c", \
    "printf '\"board\" \"%s\"\\n' \"$DATABASE_PASSWORD\" >/tmp/users && exec pgbouncer /etc/pgbouncer.ini"]
