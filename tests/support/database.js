import fs from 'node:fs';
import pg from 'pg';
import { defaultCluster } from './cluster.js';
import { parseExact } from './json.js';
import { claimsOf } from './tokens.js';

const AUTH_HELPERS = fs.readFileSync(new URL('auth.sql', import.meta.url), 'utf8');
// Without statistics, nested queries look costly enough for JIT, which then takes a second.
const BECOME = `SELECT set_config('role', $1, true), set_config('request.jwt.claims', $2, true),
                       set_config('jit', 'off', true)`;

// Tests end backends on purpose. The query that was running still fails.
const ignore = () => {};

function openPool(connectionString) {
  return new pg.Pool({ connectionString, application_name: 'test', max: 20, allowExitOnIdle: true })
    .on('error', ignore)
    .on('connect', (client) => client.on('error', ignore));
}

const rowsOf = (result) => (Array.isArray(result) ? result.at(-1) : result).rows;

/** A database that belongs to `app_owner`, who is no superuser. */
export class Database {
  #owner;
  #superuser;
  #sessions = [];

  constructor(cluster, name) {
    this.cluster = cluster;
    this.name = name;
    this.url = this.urlFor();
    this.#owner = openPool(this.url);
    this.#superuser = openPool(this.urlFor({ user: 'postgres' }));
  }

  /** The address for another role, or through the `port` of a proxy or pooler. */
  urlFor({ user = 'app_owner', port } = {}) {
    return this.cluster.url(this.name, user, port);
  }

  /** Runs SQL as the owner, and gives the last statement's rows. */
  async query(sql, values) {
    return rowsOf(await this.#owner.query(sql, values));
  }

  /** The first column of the first row. */
  async value(sql, values) {
    return Object.values((await this.query(sql, values))[0] ?? {})[0];
  }

  async superuser(sql, values) {
    return rowsOf(await this.#superuser.query(sql, values));
  }

  /** A pg.Client of its own, for open transactions, session settings and LISTEN. */
  async session(user) {
    const client = new pg.Client(this.urlFor({ user })).on('error', ignore);
    await client.connect();
    this.#sessions.push(client);
    return client;
  }

  /** Calls `work(client)` in a transaction, and commits unless it throws. */
  async transaction(work) {
    const client = await this.#owner.connect();
    try {
      await client.query('BEGIN');
      const result = await work(client);
      await client.query('COMMIT');
      client.release();
      return result;
    } catch (error) {
      await client.query('ROLLBACK').then(() => client.release(), client.release);
      throw error;
    }
  }

  /** The oracle: the rows that a SELECT gives to someone with these claims, or to `null`: anon. */
  selectAs(claims, sql, values) {
    const identity = claims ? claimsOf(claims) : { role: 'anon' };
    return this.transaction(async (client) => {
      await client.query(BECOME, [identity.role, JSON.stringify(identity)]);
      const asJson = `SELECT to_json(answer.*)::text AS json FROM (${sql}) answer`;
      return (await client.query(asJson, values)).rows.map((row) => parseExact(row.json));
    });
  }

  async closeSessions() {
    await Promise.all(this.#sessions.splice(0).map((client) => client.end()));
  }

  async close() {
    await this.closeSessions();
    await Promise.all([this.#owner.end(), this.#superuser.end()]);
  }
}

let created = 0;

/** `schema` is SQL that the owner runs. `options` go to CREATE DATABASE. */
export async function createDatabase({ schema = '', cluster, options = '' } = {}) {
  cluster ??= await defaultCluster();
  const db = new Database(cluster, `test_${++created}`);
  await cluster.query(`CREATE DATABASE ${db.name} OWNER app_owner TEMPLATE template0 ${options}`);
  // As in PostgreSQL 15 and later.
  await db.superuser(`ALTER SCHEMA public OWNER TO pg_database_owner;
                      REVOKE CREATE ON SCHEMA public FROM PUBLIC`);
  await db.query(AUTH_HELPERS + schema);
  return db;
}
