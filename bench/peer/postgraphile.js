// The peer: PostGraphile 4 with live queries, under the same tokens, roles and policies.
import { createHmac } from 'node:crypto';
import http from 'node:http';
import lds from '@graphile/subscriptions-lds';
import { postgraphile } from 'postgraphile';

const { DATABASE_URL, JWT_SECRET, PORT } = process.env;

function pgSettings(request) {
  const [header, payload, signature] = request.headers.authorization.split(/[ .]/).slice(1);
  const expected = createHmac('sha256', JWT_SECRET).update(`${header}.${payload}`);
  if (signature !== expected.digest('base64url')) throw new Error('bad token');
  const claims = Buffer.from(payload, 'base64url').toString();
  return { role: JSON.parse(claims).role, 'request.jwt.claims': claims };
}

const handler = postgraphile(DATABASE_URL, 'public', {
  live: true,
  ownerConnectionString: DATABASE_URL,
  appendPlugins: [lds.default],
  simpleCollections: 'only',
  disableQueryLog: true,
  pgSettings,
});
await handler.getGraphQLSchema();

// It takes over websockets when it sees its first request.
http.createServer(handler).listen(PORT, '127.0.0.1');
