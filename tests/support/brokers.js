// The logins that hosted brokers ask for: a `.creds` file for NATS, and TLS with SASL for Kafka.
import { createPublicKey, generateKeyPairSync, sign } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import tls from 'node:tls';
import { tempDir } from './process.js';

const BASE32 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567';

/** NATS spells a key in base 32, with letters for its kind before it and a CRC-16 after it. */
function spellKey(prefix, key) {
  const bytes = [...prefix, ...Buffer.from(key, 'base64url')];
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  const bits = [...bytes, crc & 0xff, crc >> 8].map((byte) => byte.toString(2).padStart(8, '0')).join('');
  return bits.replace(/.{1,5}/g, (digit) => BASE32[parseInt(digit.padEnd(5, '0'), 2)]);
}

/** `kind` is O for an operator, A for an account or U for a user. */
function natsKey(kind) {
  const encodings = { publicKeyEncoding: { type: 'spki', format: 'pem' }, privateKeyEncoding: { type: 'pkcs8', format: 'der' } };
  const { publicKey, privateKey } = generateKeyPairSync('ed25519', encodings);
  const [letter, seedLetter] = [kind, 'S'].map((one) => BASE32.indexOf(one));
  return {
    id: spellKey([letter << 3], createPublicKey(publicKey).export({ format: 'jwk' }).x),
    seed: spellKey([(seedLetter << 3) | (letter >> 2), (letter & 3) << 6], privateKey.subarray(-32)),
    key: { key: privateKey, type: 'pkcs8', format: 'der' },
  };
}

function natsJwt(issuer, subject, nats) {
  const parts = [{ typ: 'JWT', alg: 'ed25519-nkey' }, { iss: issuer.id, sub: subject.id, iat: 1, nats: { version: 2, ...nats } }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  return `${signed}.${sign(null, Buffer.from(signed), issuer.key).toString('base64url')}`;
}

/** Gives the paths of a server's `config`, and of the `creds` of a user with these `permissions`. */
export function natsOperator(permissions) {
  const [operator, system, account, user] = [...'OAAU'].map(natsKey);
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const limits = { ...unlimited, conn: -1, disk_storage: -1, streams: -1, consumer: -1 };
  const [config, creds] = ['nats.conf', 'user.creds'].map((name) => path.join(tempDir(), name));
  fs.writeFileSync(
    config,
    `operator: "${natsJwt(operator, operator, { type: 'operator' })}"
     system_account: ${system.id}
     resolver: MEMORY
     resolver_preload: {
       ${system.id}: "${natsJwt(operator, system, { type: 'account' })}"
       ${account.id}: "${natsJwt(operator, account, { type: 'account', limits })}"
     }`,
  );
  const block = (title, text) => `-----BEGIN ${title}-----\n${text}\n------END ${title}------\n\n`;
  const jwt = natsJwt(account, user, { type: 'user', ...unlimited, ...permissions });
  fs.writeFileSync(creds, block('NATS USER JWT', jwt) + block('USER NKEY SEED', user.seed));
  return { config, creds };
}

const [API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE, SASL_FAILED] = [18, 17, 36, 58];

const int16 = (number) => Buffer.from([number >> 8, number]);
const int32 = (number) => Buffer.concat([int16(number >> 16), int16(number)]);
const string = (text) => Buffer.concat([int16(text.length), Buffer.from(text)]);

function sendFrame(socket, ...parts) {
  const frame = Buffer.concat(parts);
  socket.write(Buffer.concat([int32(frame.length), frame]));
}

function onFrames(socket, take) {
  let held = Buffer.alloc(0);
  socket.on('data', (bytes) => {
    held = Buffer.concat([held, bytes]);
    for (let end; held.length >= 4 && held.length >= (end = 4 + held.readInt32BE()); held = held.subarray(end)) {
      take(held.subarray(4, end));
    }
  });
}

/** A bearer token needs no signature here, only the right subject. */
function isLogin(request, { user, password }) {
  const [, claims] = request.match(/auth=Bearer [\w-]+\.([\w-]+)/) ?? [];
  return claims ? JSON.parse(Buffer.from(claims, 'base64url')).sub === user : request.endsWith(`\0${user}\0${password}`);
}

/** Passes on one client's requests once it has logged in. `moves` are addresses to replace in answers. */
function guardBroker(client, port, login, moves) {
  const broker = net.connect(port, '127.0.0.1').unref();
  for (const [one, other] of [[client, broker], [broker, client]]) one.on('error', () => {}).on('close', () => other.destroy());
  let admitted = false;

  onFrames(client, (request) => {
    const [key, id] = [request.readInt16BE(), request.subarray(4, 8)];
    if (key === SASL_HANDSHAKE) {
      sendFrame(client, id, int16(0), int32(2), string('PLAIN'), string('OAUTHBEARER'));
    } else if (key === SASL_AUTHENTICATE) {
      admitted = isLogin(request.toString(), login);
      sendFrame(client, id, int16(admitted ? 0 : SASL_FAILED), string(admitted ? '' : 'Invalid username or password'), int32(0));
    } else if (admitted || key === API_VERSIONS) {
      sendFrame(broker, request);
    } else {
      client.destroy();
    }
  });

  onFrames(broker, (answer) => {
    for (const [from, to] of moves) if (answer.includes(from)) to.copy(answer, answer.indexOf(from));
    if (admitted || answer.readInt16BE(4) !== 0) return sendFrame(client, answer);
    // The list of the broker's requests gains the two for SASL.
    const added = [SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0].map(int16);
    sendFrame(client, answer.subarray(0, 6), int32(answer.readInt32BE(6) + 2), ...added, answer.subarray(10));
  });
}

/**
 * Puts TLS and SASL, which librdkafka's mock lacks, in front of its `brokers`. `login` has the
 * `user` and `password` to expect. Gives the new ports, which Kafka's metadata then names as localhost's.
 */
export async function guardKafka(brokers, tlsOptions, login) {
  const moves = [];
  const ports = brokers.split(',').map(async (address) => {
    const port = Number(address.split(':')[1]);
    const server = tls.createServer(tlsOptions, (client) => guardBroker(client, port, login, moves));
    server.on('connection', (socket) => socket.unref());
    await once(server.listen(0, '127.0.0.1').unref(), 'listening');
    const spell = (host, number) => Buffer.concat([Buffer.from(host), int32(number)]);
    moves.push([spell('127.0.0.1', port), spell('localhost', server.address().port)]);
    return server.address().port;
  });
  return Promise.all(ports);
}
