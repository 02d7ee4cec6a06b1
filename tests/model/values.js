// Random values of PostgreSQL's types, each as its text form.

const quoted = (text) => `"${text.replace(/["\\]/g, '\\$&')}"`;

/**
 * `{ EXTENSION: { TYPE: () => text } }`, with PostgreSQL's own types under `builtin`.
 * `next` gives numbers from 0 to below 1.
 */
export function valueMakers(next) {
  const below = (limit) => Math.floor(next() * limit);
  const pick = (...choices) => choices[below(choices.length)];
  const some = (make, least = 0) => Array.from({ length: least + below(4) }, make);
  const oneOf = (...choices) => () => pick(...choices);

  const integer = (bits) => () => {
    const limit = 2n ** BigInt(bits - 1);
    return `${pick(-limit, limit - 1n, 0n, BigInt(below(2 ** 53)) % limit)}`;
  };
  const finite = () => `${(next() - 0.5) * 10 ** (below(30) - 15)}`;
  const float = () => pick(finite(), finite(), '-0', 'NaN', 'Infinity', '-Infinity');
  const pieces = ['a', ' ', '"', "'", '\\', '\n', '\r', '\t', '\u0001', ',', '{', ')', '[', 'NULL', 'null', 'é', '😀'];
  const text = () => some(() => pick(...pieces)).join('');
  const hex = (digits) => Array.from({ length: digits }, () => below(16).toString(16)).join('');
  const bits = (count) => Array.from({ length: count }, () => below(2)).join('');
  const day = () => `${1000 + below(pick(1100, 20000))}-${1 + below(12)}-${1 + below(28)}`;
  const time = () => `${below(24)}:${below(60)}:${below(60)}.${below(1e6)}`;
  const endless = (make) => () => pick(make(), make(), 'infinity', '-infinity', '0044-03-15 BC');
  const moment = () => `${day()} ${time()}`;
  const point = () => `(${finite()},${finite()})`;
  const space = oneOf('', '', ' ', '\n', '\r\n\t');
  const json = (depth = 0) =>
    pick(
      oneOf('null', 'true', '1.50', '-0', '1e400', '[]', '{}'),
      () => JSON.stringify(text()),
      () => (depth > 2 ? '0' : `[${some(() => json(depth + 1)).join(`,${space()}`)}]`),
      () => (depth > 2 ? '0' : `{${some(() => `"${pick('a', 'b')}":${space()}${json(depth + 1)}`)}}`),
    )();
  const range = (low, high) => () =>
    pick('empty', `${pick('[', '(')}${pick('', quoted(low()))},${pick('', quoted(high()))}${pick(']', ')')}`);
  const ranges = {
    int4: range(() => `-${below(99)}`, () => `${2 + below(99)}`),
    int8: range(oneOf('-9007199254740993'), oneOf('9007199254740993')),
    num: range(oneOf('-1.50'), () => `${next()}`),
    date: range(oneOf('0900-02-01'), day),
    ts: range(oneOf('0900-02-01'), moment),
    tstz: range(oneOf('0900-02-01'), moment),
  };
  const coordinates = (count) => Array.from({ length: count }, () => next() * 80).join(' ');
  const shape = () =>
    pick(
      `POINT(${coordinates(2)})`,
      `SRID=4326;POINT ZM (${coordinates(4)})`,
      `LINESTRINGM(${coordinates(3)},${coordinates(3)})`,
      'POLYGON((0 0,4 0,4 4,0 0))',
      'GEOMETRYCOLLECTION EMPTY',
    );
  const curve = oneOf('MULTISURFACE(CURVEPOLYGON(CIRCULARSTRING(0 0,4 0,4 4,0 4,0 0)))', 'POINT(NaN 1)', 'POINT EMPTY');
  const small = () => `${(next() - 0.5) * 100}`;

  return {
    builtin: {
      bool: oneOf('t', 'f'),
      int2: integer(16),
      int4: integer(32),
      int8: integer(64),
      float4: float,
      float8: float,
      numeric: () => pick(float(), '1.500', `${'9'.repeat(400)}.1`),
      money: small,
      text,
      varchar: text,
      bpchar: text,
      name: text,
      '"char"': oneOf('', 'a', '"', '\\'),
      bytea: () => `\\x${hex(2 * below(6))}`,
      'bit(5)': () => bits(5),
      varbit: () => bits(below(9)),
      uuid: () => hex(32),
      date: endless(day),
      time: () => pick(time(), '24:00'),
      timetz: () => `${time()}-03:30:15`,
      timestamp: endless(moment),
      timestamptz: endless(moment),
      interval: () => ['mons', 'days', 'seconds'].map((unit) => `${pick('+', '-')}${below(99)} ${unit}`).join(' '),
      json: () => space() + pick(json(), json(), '"\\u0000"') + space(),
      jsonb: json,
      jsonpath: oneOf('$.a[*] ? (@ > 1.50)', 'strict $."b c"'),
      xml: oneOf('<a b="c">\n&lt;</a>', 'text<b/>', ''),
      inet: oneOf('10.0.0.1', '10.0.0.1/8', '::ffff:1.2.3.4'),
      cidr: oneOf('10.0.0.0/8', '::1/128'),
      macaddr: () => hex(12),
      macaddr8: () => hex(16),
      point,
      line: () => `{1,${finite()},${finite()}}`,
      lseg: () => `[${point()},${point()}]`,
      box: () => `${point()},${point()}`,
      path: () => pick(`[${some(point, 1)}]`, `(${some(point, 1)})`),
      polygon: () => `(${some(point, 1)})`,
      circle: () => `<${point()},${next()}>`,
      tsvector: oneOf("'it''s':1A b:2,3", ''),
      tsquery: oneOf('a & !(b:* | c) <2> d', ''),
      oid: oneOf('0', '4294967295'),
      xid: oneOf('3', '4294967295'),
      xid8: oneOf('18446744073709551615'),
      cid: oneOf('7'),
      tid: oneOf('(0,1)'),
      pg_lsn: () => `${hex(8)}/${hex(8)}`,
      pg_snapshot: oneOf('10:20:10,14'),
      txid_snapshot: oneOf('10:20:10,14'),
      int2vector: oneOf('', '1 2'),
      oidvector: oneOf('', '1 2'),
      refcursor: text,
      aclitem: oneOf('postgres=r*w/postgres'),
      regclass: oneOf('pg_class', 'information_schema.tables'),
      regcollation: oneOf('"C"'),
      regconfig: oneOf('english'),
      regdictionary: oneOf('simple'),
      regnamespace: oneOf('public'),
      regoper: oneOf('||/'),
      regoperator: oneOf('+(int,int)'),
      regproc: oneOf('now'),
      regprocedure: oneOf('abs(int)'),
      regrole: oneOf('postgres'),
      regtype: oneOf('int[]'),
      ...Object.fromEntries(
        Object.entries(ranges).flatMap(([name, make]) => [
          [`${name}range`, make],
          [`${name}multirange`, () => `{${some(make)}}`],
        ]),
      ),
    },
    citext: { citext: text },
    cube: { cube: () => `(${finite()},${finite()}),(${finite()},${finite()})` },
    hstore: { hstore: () => some(() => `${quoted(text())}=>${pick('NULL', quoted(text()))}`).join() },
    intarray: { query_int: oneOf('1&(2|!3)') },
    isn: { isbn13: oneOf('978-0-393-04002-9'), ean13: oneOf('4006381333931'), issn: oneOf('1436-4522') },
    lo: { lo: oneOf('12') },
    ltree: { ltree: oneOf('', 'a.b_c'), lquery: oneOf('*.a{1,2}.!b'), ltxtquery: oneOf('a & !b*') },
    seg: { seg: oneOf('1.50 .. 2', '<5', '~6.0') },
    postgis: {
      geometry: () => pick(shape(), curve()),
      geography: shape,
      box2d: oneOf('BOX(1 2,3.5 4)'),
      box3d: oneOf('BOX3D(1 2 3,4 5 6.5)'),
    },
    vector: { vector: () => `[${some(small, 1)}]`, halfvec: () => `[${some(small, 1)}]`, sparsevec: () => `{2:${small()}}/3` },
  };
}

/** An array's text form, of any bounds and up to two dimensions. `make` may give null. */
export function arrayOf(make, next, delimiter = ',') {
  const row = () => `{${[make(), make()].map((item) => (item === null ? 'NULL' : quoted(item))).join(delimiter)}}`;
  const forms = [() => '{}', row, row, () => `[0:1]=${row()}`, () => `{${row()}${delimiter}${row()}}`];
  return forms[Math.floor(next() * forms.length)]();
}

export const recordOf = (...fields) => `(${fields.map((field) => (field === null ? '' : quoted(field)))})`;
