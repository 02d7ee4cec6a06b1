// Random queries, each as `{ text, sql }`: in PostgREST's syntax, and the SELECT that it means.
import { TABLES, literal } from './tables.js';

const COMPARISONS = { eq: '=', neq: '<>', gt: '>', gte: '>=', lt: '<', lte: '<=' };
const DIRECTIONS = {
  asc: 'ASC',
  desc: 'DESC',
  'asc.nullsfirst': 'ASC NULLS FIRST',
  'desc.nullslast': 'DESC NULLS LAST',
};

/** For each table: how to embed, what to embed, and how it is joined to the row `outer`. */
const RELATIONS = {
  messages: [
    { table: 'rooms', join: (t, outer) => `${t}.id = ${outer}.room_id` },
    { table: 'people', join: (t, outer) => `${t}.id = ${outer}.author_id` },
    {
      table: 'tags',
      many: true,
      join: (t, outer) =>
        `${t}.id IN (SELECT tag_id FROM message_tags WHERE message_id = ${outer}.id)`,
    },
  ],
  rooms: [{ table: 'messages', many: true, join: (t, outer) => `${t}.room_id = ${outer}.id` }],
  people: [{ table: 'messages', many: true, join: (t, outer) => `${t}.author_id = ${outer}.id` }],
};

/** `value` is how it is written as a parameter, and `nested` how it is inside `or(…)`. */
function test(random, column, values, t) {
  const pick = () => random.pick(values.filter((value) => value !== null));
  const simple = (operator, sqlOperator, value, path = column, sqlPath = column) => ({
    column: path,
    value: `${operator}.${value}`,
    nested: `${operator}.${/^[^{]*[,(:]/.test(value) ? `"${value}"` : value}`,
    sql: `${t}.${sqlPath} ${sqlOperator} ${literal(value)}`,
  });
  const verbatim = (text, sql) => ({
    column,
    value: text,
    nested: text,
    sql: `${t}.${column} ${sql}`,
  });

  if (random.chance(0.1)) return verbatim('is.null', 'IS NULL');
  if (values[0] === true)
    return random.pick([verbatim('is.true', 'IS TRUE'), simple('eq', '=', pick())]);
  if (column === 'labels')
    return random.chance(0.5) ? simple('cs', '@>', pick()) : simple('ov', '&&', pick());
  if (column === 'details') return simple('eq', '=', 'a', 'details->>kind', "details->>'kind'");
  if (column === 'title' && random.chance(0.3)) return verbatim('ilike.*a*', "ILIKE '%a%'");
  if (random.chance(0.2)) {
    const list = random.several(1, 3, pick);
    return verbatim(`in.(${list.map((value) => `"${value}"`)})`, `IN (${list.map(literal)})`);
  }
  const operator = random.chance(0.5) ? 'eq' : random.pick(Object.keys(COMPARISONS));
  return simple(operator, COMPARISONS[operator], pick());
}

function condition(random, table, t) {
  const [column, values] = random.pick(Object.entries(TABLES[table].columns));
  const plain = test(random, column, values, t);
  if (random.chance(0.85)) return plain;
  const { value, nested, sql } = plain;
  return { ...plain, value: `not.${value}`, nested: `not.${nested}`, sql: `NOT (${sql})` };
}

/** One filter, as `{ param: [name, value], sql }`. */
function filter(random, table, t) {
  if (random.chance(0.8)) {
    const { column, value, sql } = condition(random, table, t);
    return { param: [column, value], sql };
  }
  const joiner = random.pick(['or', 'or', 'and']);
  const parts = random.several(2, 3, () => condition(random, table, t));
  return {
    param: [joiner, `(${parts.map(({ column, nested }) => `${column}.${nested}`)})`],
    sql: `(${parts.map((part) => part.sql).join(` ${joiner} `)})`,
  };
}

/** An order, and perhaps a limit and an offset. */
function window(random, table, t) {
  const { key, columns } = TABLES[table];
  const terms = random
    .shuffled(Object.keys(columns))
    .slice(0, random.between(0, 2))
    .map((column) => [column, random.pick(Object.keys(DIRECTIONS))]);
  const params = terms.length ? [['order', terms.map((term) => term.join('.')).join()]] : [];
  const order = terms.map(([column, direction]) => `${t}.${column} ${DIRECTIONS[direction]}`);
  let sql = `ORDER BY ${[...order, ...key.map((column) => `${t}.${column}`)]}`;
  for (const [name, probability] of [
    ['limit', 0.5],
    ['offset', 0.12],
  ]) {
    if (!random.chance(probability)) continue;
    const count = random.between(1, 5);
    params.push([name, count]);
    sql += ` ${name} ${count}`;
  }
  return { params, sql };
}

function columnsOf(random, table) {
  if (random.chance(0.4)) return ['*'];
  const { columns, marked } = TABLES[table];
  const some = random.shuffled(Object.keys(columns)).slice(0, random.between(1, 3));
  return marked && random.chance(0.7) ? [...some, 'mark'] : some;
}

function embedding(random, relation, outer, depth) {
  const alias = `${outer}_${relation.table}`;
  const inner = random.chance(0.25);
  const join = relation.join(alias, outer);
  const rows = selection(random, relation.table, alias, { depth, join, single: !relation.many });
  const json = relation.many ? "coalesce(json_agg(e.*), '[]')" : 'to_json(e.*)';
  return {
    item: `${alias}:${relation.table}${inner ? '!inner' : ''}(${rows.select})`,
    params: rows.params.map(([name, value]) => [`${alias}.${name}`, value]),
    column: `(SELECT ${json} FROM (${rows.sql}) e) AS ${alias}`,
    required: inner ? `EXISTS (${rows.unboundedSql})` : 'true',
    // Whether rows that an offset skips still count for !inner is not something to rely on.
    ambiguous: rows.ambiguous || (inner && rows.params.some(([name]) => name === 'offset')),
  };
}

/** Rows of `table`, called `t`, with embeddings at most `depth` deep. */
function selection(random, table, t, { depth, join = 'true', single = false }) {
  const columns = columnsOf(random, table);
  const filters = random.several(0, t === 't' ? 2 : 1, () => filter(random, table, t));
  const bounds = single ? { params: [], sql: '' } : window(random, table, t);
  const embeddings = (RELATIONS[table] ?? [])
    .filter(() => depth > 0 && random.chance(0.6))
    .map((relation) => embedding(random, relation, t, depth - 1));

  const list = [...columns.map((column) => `${t}.${column}`), ...embeddings.map((e) => e.column)];
  const where = [join, ...filters.map((f) => f.sql), ...embeddings.map((e) => e.required)];
  const unboundedSql = `SELECT ${list} FROM ${table} ${t} WHERE ${where.join(' AND ')}`;
  return {
    select: [...columns, ...embeddings.map((e) => e.item)].join(),
    params: [
      ...filters.map((f) => f.param),
      ...bounds.params,
      ...embeddings.flatMap((e) => e.params),
    ],
    sql: `${unboundedSql} ${bounds.sql}`,
    unboundedSql,
    ambiguous: embeddings.some((e) => e.ambiguous),
  };
}

function textOf(table, params) {
  const encode = ([name, value]) => `${encodeURIComponent(name)}=${encodeURIComponent(value)}`;
  return `${table}?${params.map(encode).join('&')}`;
}

function rowsQuery(random, table, depth) {
  const { select, params, sql, ambiguous } = selection(random, table, 't', { depth });
  if (ambiguous) return rowsQuery(random, table, depth);
  return { text: textOf(table, [['select', select], ...params]), sql };
}

function aggregateQuery(random) {
  const [table, group, measure] = random.pick([
    ['messages', 'room_id', 'price'],
    ['messages', 'pinned', 'score'],
    ['messages', 'title', 'score'],
    ['notes', 'mood', 'cost'],
    ['readings', 'shard', 'score'],
  ]);
  const name = random.pick(['sum', 'sum', 'min', 'max', 'avg']);
  const filters = random.several(0, 1, () => filter(random, table, 't'));
  const from = `FROM ${table} t WHERE ${filters[0]?.sql ?? 'true'}`;
  const totals = [`count(),${measure}.${name}()`, `count(*), ${name}(${measure})`];
  const params = filters.map((f) => f.param);
  if (random.chance(0.4))
    return { text: textOf(table, [['select', totals[0]], ...params]), sql: `SELECT ${totals[1]} ${from}` };

  const [order, orderSql] = random.pick([
    [group, '1'],
    ['count.desc', '2 DESC, 1'],
    [name, '3, 1'],
  ]);
  const limit = random.chance(0.3) && random.between(1, 3);
  params.push(['select', `${group},${totals[0]}`], ['order', order]);
  if (limit) params.push(['limit', limit]);
  return {
    text: textOf(table, params),
    sql: `SELECT ${group}, ${totals[1]} ${from} GROUP BY 1 ORDER BY ${orderSql} LIMIT ${limit || 'ALL'}`,
  };
}

/** The kinds that applications really use, so that several clients come to share them. */
function commonQuery(random) {
  const room = random.pick(TABLES.rooms.columns.id);
  return random.pick([
    { text: 'people', sql: 'SELECT * FROM people ORDER BY id' },
    { text: 'notes', sql: 'SELECT * FROM notes ORDER BY org, id' },
    { text: 'messages', sql: 'SELECT * FROM messages ORDER BY id' },
    {
      text: `messages?room_id=eq.${room}&order=id.desc&limit=3`,
      sql: `SELECT * FROM messages WHERE room_id = ${room} ORDER BY id DESC LIMIT 3`,
    },
    {
      text: 'messages?select=id,people(name),rooms(name)&order=id.desc&limit=8',
      sql: `SELECT id, (SELECT to_json(e) FROM (SELECT name FROM people WHERE id = author_id) e) AS people,
                   (SELECT to_json(e) FROM (SELECT name FROM rooms WHERE id = room_id) e) AS rooms
            FROM messages ORDER BY id DESC LIMIT 8`,
    },
    {
      text: `messages?id=gt.${room * 8 - 8}&id=lte.${room * 8}`,
      sql: `SELECT * FROM messages WHERE id > ${room * 8 - 8} AND id <= ${room * 8} ORDER BY id`,
    },
    {
      text: `messages?or=(score.lt.5,and(score.eq.5,id.lt.${room * 8}))&order=score.desc,id.desc&limit=4`,
      sql: `SELECT * FROM messages WHERE (score, id) < (5, ${room * 8})
            ORDER BY score DESC, id DESC LIMIT 4`,
    },
    { text: 'room_sizes?order=size', sql: 'SELECT * FROM room_sizes ORDER BY size, id' },
    { text: 'signed', sql: 'SELECT * FROM signed ORDER BY id' },
    {
      text: 'signed?open=is.true&score=gte.0&order=name&limit=4',
      sql: 'SELECT * FROM signed WHERE open AND score >= 0 ORDER BY name, id LIMIT 4',
    },
    { text: 'pinned?order=id', sql: 'SELECT * FROM pinned ORDER BY id' },
    {
      text: `pinned?room_id=eq.${room}&order=id.desc&limit=2`,
      sql: `SELECT * FROM pinned WHERE room_id = ${room} ORDER BY id DESC LIMIT 2`,
    },
  ]);
}

/** Calls, and computed columns and relationships. */
function functionQuery(random) {
  const room = random.pick(TABLES.rooms.columns.id);
  const score = random.between(0, 9);
  return random.pick([
    { text: 'rpc/inbox?limit=4', sql: 'SELECT * FROM inbox() LIMIT 4' },
    { text: `rpc/inbox?room=${room}`, sql: `SELECT * FROM inbox(${room})` },
    {
      text: `rpc/inbox?at_least=${score}&place=lte.3&order=id`,
      sql: `SELECT * FROM inbox(at_least => ${score}) WHERE place <= 3 ORDER BY id`,
    },
    {
      text: `rpc/room_scores?room=${room}&select=scores:room_scores`,
      sql: `SELECT room_scores(${room}) AS scores`,
    },
    { text: `rpc/is_member?room=${room}&select=is_member`, sql: `SELECT is_member(${room})` },
    { text: 'rpc/my_rooms?select=my_rooms&order=my_rooms', sql: 'SELECT my_rooms() ORDER BY 1' },
    {
      text: 'rooms?select=id,member_count,last_message(mark,people(name))&order=member_count&limit=3',
      sql: `SELECT id, member_count(r),
              (SELECT json_build_object('mark', m.mark, 'people',
                 (SELECT json_build_object('name', name) FROM people WHERE id = m.author_id))
               FROM last_message(r) m) AS last_message
            FROM rooms r ORDER BY 2, id LIMIT 3`,
    },
  ]);
}

export function randomQuery(random) {
  const anyTable = () =>
    random.pick(['messages', 'messages', 'notes', 'readings', 'rooms', 'people']);
  return random.pick([
    () => rowsQuery(random, anyTable(), 0),
    () => rowsQuery(random, anyTable(), 0),
    () => rowsQuery(random, anyTable(), 0),
    () => rowsQuery(random, random.pick(Object.keys(RELATIONS)), 1),
    () => rowsQuery(random, random.pick(Object.keys(RELATIONS)), 2),
    () => aggregateQuery(random),
    () => functionQuery(random),
    () => commonQuery(random),
    () => commonQuery(random),
    () => commonQuery(random),
  ])();
}
