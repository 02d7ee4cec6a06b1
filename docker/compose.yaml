# The sample board's database, PgBouncer in transaction mode, and two instances of Rowcast.
# docs/install.md has the commands.
name: rowcast

x-password: &password
  DATABASE_PASSWORD: ${DATABASE_PASSWORD:?set it to letters and digits, as it goes into URLs}

x-rowcast: &rowcast
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    DATABASE_URL: postgres://board:${DATABASE_PASSWORD}@pgbouncer:6432/board
    DATABASE_DIRECT_URL: postgres://board:${DATABASE_PASSWORD}@postgres:5432/board
    REALTIME_CDC: ${REALTIME_CDC:-auto}
    ROWCAST_TABLES: cards, members
    ROWCAST_JWT_SECRET: ${ROWCAST_JWT_SECRET:?set it to 32 random characters or more}
  depends_on:
    - pgbouncer
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      <<: *password
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the superuser}
    volumes:
      - data:/var/lib/postgresql
      - ../demo/setup.sql:/docker-entrypoint-initdb.d/setup.sql:ro
      - ../demo/board:/docker-entrypoint-initdb.d/board:ro
    healthcheck:
      # Over TCP, which opens only once the sample app is in place.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  pgbouncer:
    build:
      context: .
      dockerfile: pgbouncer.Dockerfile
    environment: *password
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped

  rowcast-1:
    <<: *rowcast
    ports: ["127.0.0.1:4001:4000"]

  rowcast-2:
    <<: *rowcast
    ports: ["127.0.0.1:4002:4000"]

volumes:
  data:
