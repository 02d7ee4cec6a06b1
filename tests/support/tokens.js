import crypto from 'node:crypto';

export const JWT_SECRET = 'a secret for tests, at least 32 bytes long';

/** The claims of user number `n`. */
export const user = (n) => ({ sub: `00000000-0000-4000-8000-${String(n).padStart(12, '0')}` });

export const [alice, bob, carol] = [1, 2, 3].map(user);

const TOMORROW = Math.floor(Date.now() / 1000) + 86_400;

/** Fills in what a token usually has. Set a claim to `undefined` to leave it out. */
export const claimsOf = (claims) => ({ role: 'authenticated', exp: TOMORROW, ...claims });

function signature(alg, key, text) {
  const hash = `sha${alg.slice(2)}`;
  if (alg === 'none') return Buffer.alloc(0);
  if (alg.startsWith('HS')) return crypto.createHmac(hash, key).update(text).digest();
  return crypto.sign(hash, Buffer.from(text), { key, dsaEncoding: 'ieee-p1363' });
}

/** Options other than `key`, such as `kid`, go into the header. */
export function signToken(claims, { key = JWT_SECRET, alg = 'HS256', ...header } = {}) {
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');
  const text = `${encode({ alg, typ: 'JWT', ...header })}.${encode(claimsOf(claims))}`;
  return `${text}.${signature(alg, key, text).toString('base64url')}`;
}

/** Goes by way of PEM, because Node can deadlock when it exports a generated key as a JWK. */
export function keyPair(type, options) {
  const { privateKey } = crypto.generateKeyPairSync(type, {
    ...options,
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  });
  return {
    privateKey: crypto.createPrivateKey(privateKey),
    publicKey: crypto.createPublicKey(privateKey),
  };
}

/** A new RS256 or ES256 key: `jwk` for a key set, and `sign(claims)`. */
export function signingKey(alg, kid) {
  const { publicKey, privateKey } = alg.startsWith('RS')
    ? keyPair('rsa', { modulusLength: 2048 })
    : keyPair('ec', { namedCurve: 'P-256' });
  return {
    publicKey,
    jwk: { ...publicKey.export({ format: 'jwk' }), alg, kid, use: 'sig' },
    sign: (claims) => signToken(claims, { key: privateKey, alg, kid }),
  };
}
