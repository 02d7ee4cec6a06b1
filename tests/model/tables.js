// The tables of schema.sql and the values that their columns take. There are few of each, so that
// random writes and random queries keep meeting.
import { user } from '../support/index.js';

const upTo = (count) => Array.from({ length: count }, (_, i) => i + 1);

const USERS = upTo(4).map((n) => user(n).sub);
const ROOMS = upTo(5);
const MESSAGES = upTo(40);
const TAGS = upTo(4);
const WORDS = ['apple', 'Apple', 'Zebra', 'éclair', 'eclair', 'a, (b)', "it's", '日本', null];
const SCORES = [-2, 0, 1, 5, 9, 10, null];
/** It makes a row wide enough to be patched by columns. */
const WIDE = `{"kind": "a", "text": "${'], \\\\'.repeat(120)}"}`;
const FLAGS = [true, false, null];

export const IDENTITIES = [
  { ...user(1), org: 'red' },
  { ...user(1), org: 'blue' },
  { ...user(2), org: 'red' },
  { ...user(2), org: 'red', iat: 1 },
  { ...user(3), org: 'blue', app: { level: 5 } },
  { ...user(4), org: 'red', app: { staff: true } },
  null,
];

/** `key` orders ties. `columns` leaves out `mark`, and what migrations rename or drop. */
export const TABLES = {
  people: { key: ['id'], columns: { id: USERS, name: WORDS, karma: SCORES } },
  tags: { key: ['id'], columns: { id: TAGS, name: WORDS } },
  rooms: { key: ['id'], marked: true, columns: { id: ROOMS, name: WORDS, open: FLAGS } },
  members: { key: ['room_id', 'user_id'], columns: { room_id: ROOMS, user_id: USERS, until: ['2000-01-01', '3000-01-01', 'infinity'], read_up_to: SCORES } },
  messages: {
    key: ['id'],
    marked: true,
    columns: {
      id: MESSAGES,
      room_id: ROOMS,
      author_id: [...USERS, null],
      title: WORDS,
      score: SCORES,
      price: ['1', '1.0', '12.30', '-0.5', '999.99', null],
      pinned: FLAGS,
      labels: ['{}', '{a}', '{a,b}', '{b,c}', `{a,${'c'.repeat(600)}}`, null],
      sent: ['1999-12-31T23:00:00Z', '2024-05-01T12:00:00.5Z', '2024-05-01T14:00:00+02', null],
    },
  },
  message_tags: { key: ['message_id', 'tag_id'], columns: { message_id: MESSAGES, tag_id: TAGS } },
  notes: {
    key: ['org', 'id'],
    marked: true,
    columns: {
      org: ['red', 'blue'],
      id: upTo(12),
      owner_id: USERS,
      title: WORDS,
      weight: ['-1.5', '-0', '0', '0.1', '1e100', 'Infinity', 'NaN', null],
      mood: ['sad', 'calm', 'glad', null],
      cost: ['0', '7', '-2.5', '0.50', '0.125', '100000000.01', null],
      details: ['{}', '{"kind": "a"}', '{"kind": "b", "cost": 1.50}', WIDE, null],
    },
  },
  readings: {
    key: ['shard', 'id'],
    marked: true,
    columns: { shard: upTo(3), id: upTo(8), owner_id: USERS, score: SCORES },
  },
};

export const LISTED = 'people, tags, rooms, messages, message_tags, notes, readings, pinned, room_sizes, signed';

export const FUNCTIONS = 'inbox, room_scores, member_count, last_message, my_rooms, is_member';

export const literal = (value) =>
  value === null ? 'NULL' : `'${String(value).replaceAll("'", "''")}'`;
