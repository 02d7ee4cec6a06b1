// One pane for each user, with a client and a token of its own. Panes draw only what live queries
// bring: buttons just write to the database. `?user=owl` shows one pane alone.
import { Rowcast, joinRoom } from 'rowcast';
import { fromTemplate, rowList, showProblem, showStatus } from '../dom.js';

const TEAM = 'launch';
const LEAD = 'fox';
const GUEST = 'owl';
const LANES = ['todo', 'doing', 'done'];
const DOUBLE_PRESS_MS = 500;
const TYPING_MS = 3000;

const UNREACHABLE = 'The server cannot be reached, so that may not have been saved.';
const REFUSALS = {
  42501: 'Only members may do that: row-level security refused it.',
  23505: 'That has been done already.',
  23514: 'A card needs a title of 1 to 200 characters.',
  PGRST000: 'The database cannot be reached, so that may not have been saved.',
};

// A real app would ask its identity provider.
const fetchTokens = async () => (await fetch('tokens.json', { cache: 'no-store' })).json();

const nameOf = (user) => user.replace(/^./, (first) => first.toUpperCase());

function drawAvatar(avatar, user) {
  avatar.dataset.user = user;
  avatar.title = nameOf(user);
  avatar.textContent = nameOf(user).charAt(0);
}

function ignoreRepeats(event) {
  if (event.detail < 2 || !event.target.closest('button')) return;
  event.stopPropagation();
  event.preventDefault();
}

class Pane {
  element = fromTemplate('pane');

  constructor(user) {
    this.user = user;
    this.element.ariaLabel = nameOf(user);
    drawAvatar(this.part('.avatar'), user);
    Object.assign(this.part('h2 a'), { textContent: nameOf(user), href: `?user=${user}` });
    this.part('form').onsubmit = (event) => this.addCard(event);
    // The second click of a double click would land on whatever has taken the first one's place.
    this.element.addEventListener('click', ignoreRepeats, { capture: true });

    const lanes = LANES.map((lane) =>
      rowList(this.part(`[data-lane=${lane}] ul`), (card) => this.drawCard(card)),
    );
    const rowcast = new Rowcast(location.origin, { token: () => this.token() });
    this.room = joinRoom(rowcast, TEAM);
    this.room.subscribe((presence) => this.showOnline(presence));
    this.setTyping(false);
    this.part('form input').oninput = ({ target }) => this.setTyping(target.value !== '');

    rowcast.subscribe(`members?team=eq.${TEAM}`, ({ rows }) => this.showMembers(rows));
    rowcast.subscribe('cards?order=id', (cards) => {
      showStatus(this.element, cards);
      if (cards.status === 'error') this.complain('The cards cannot be read. Reload the page.');
      this.keepingFocus(() =>
        lanes.forEach((show, at) => show(cards.rows.filter((card) => card.lane === LANES[at]))),
      );
    });
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  complain(message) {
    showProblem(this.element, { message });
  }

  /** A changed card is drawn anew. The focus goes to the same button there, or else to a card. */
  keepingFocus(redraw) {
    const focused = document.activeElement;
    const card = focused.closest('.card');
    const neighbour = card?.nextElementSibling ?? card?.previousElementSibling;
    redraw();
    if (!card || document.activeElement !== document.body) return;

    const successor = this.part(`.card[data-id="${card.dataset.id}"]`);
    const button = successor?.querySelector(`.${focused.classList[0]}:enabled:not([hidden])`);
    const fallback = neighbour?.isConnected ? neighbour : this.part('.lanes');
    (button ?? successor ?? fallback).focus();
  }

  setTyping(typing) {
    clearTimeout(this.typingTimer);
    if (typing) this.typingTimer = setTimeout(() => this.setTyping(false), TYPING_MS);
    if (typing !== this.typing) this.room.track({ typing });
    this.typing = typing;
  }

  /** A user has a row for each window. The name is the token's, so nobody can pose as another. */
  showOnline({ rows, status }) {
    const others = status === 'live' ? rows.filter(({ sub }) => sub !== this.user) : [];
    const describe = (user) =>
      `${nameOf(user)} is ${others.some(({ sub, state }) => sub === user && state.typing) ? 'typing…' : 'online'}`;
    const users = [...new Set(others.map(({ sub }) => sub))];
    this.part('.online').textContent = users.map(describe).join(', ');
  }

  async token() {
    return (await fetchTokens())[this.user];
  }

  /** Tells whether the write went through; the pane shows why not. */
  async write(method, query, row) {
    try {
      const response = await fetch(`/rest/v1/${query}`, {
        method,
        headers: {
          authorization: `Bearer ${await this.token()}`,
          'content-type': 'application/json',
        },
        body: JSON.stringify(row),
      });
      if (response.ok) this.complain('');
      else this.complain(REFUSALS[(await response.json()).code] ?? 'That could not be saved.');
      return response.ok;
    } catch {
      this.complain(UNREACHABLE);
      return false;
    }
  }

  /** The field empties at once: a second Enter then adds nothing, and the next title can be typed. */
  async addCard(event) {
    event.preventDefault();
    const field = event.target.elements.title;
    const title = field.value.trim();
    const team = event.submitter?.name === 'shared' ? TEAM : null;
    field.value = '';
    this.setTyping(false);
    if (!title || (await this.write('POST', 'cards', { title, team }))) return;

    if (field.value) this.part('.problem').append(` The card was “${title}”.`);
    else field.value = title;
  }

  showMembers(members) {
    const isMember = (user) => members.some(({ member }) => member === user);
    this.part('.standing').textContent = isMember(this.user) ? 'In the team' : 'Not in the team';
    if (isMember(this.user)) this.room.join(); // at once, where it was refused before
    if (this.user !== LEAD) return;

    const button = this.part('.membership');
    const press = (method, query, row) => async () => {
      if (button.ariaDisabled) return;
      button.ariaDisabled = 'true';
      await this.write(method, query, row);
      // By then it does the opposite, which a second Enter did not mean.
      setTimeout(() => (button.ariaDisabled = null), DOUBLE_PRESS_MS);
    };
    button.hidden = members.length === 0;
    if (button.classList.toggle('removes', isMember(GUEST))) {
      button.textContent = `Remove ${nameOf(GUEST)} from the team`;
      button.onclick = press('DELETE', `members?team=eq.${TEAM}&member=eq.${GUEST}`);
    } else {
      button.textContent = `Add ${nameOf(GUEST)} to the team`;
      button.onclick = press('POST', 'members', { team: TEAM, member: GUEST });
    }
  }

  drawCard(card) {
    const element = fromTemplate('card');
    const change = (method, row) => () => this.write(method, `cards?id=eq.${card.id}`, row);
    const set = (selector, properties) =>
      Object.assign(element.querySelector(selector), properties);
    const mover = (lane) => ({ hidden: !lane, onclick: change('PATCH', { lane }) });

    element.dataset.id = card.id;
    element.classList.toggle('private', !card.team);
    drawAvatar(element.querySelector('.avatar'), card.owner);
    set('.title', { textContent: card.title });
    set('.audience', {
      textContent: card.team ? 'Team' : 'Private',
      title: card.team ? 'Make private' : 'Share with the team',
      disabled: card.owner !== this.user,
      onclick: change('PATCH', { team: card.team ? null : TEAM }),
    });
    set('.back', mover(LANES[LANES.indexOf(card.lane) - 1]));
    set('.on', mover(LANES[LANES.indexOf(card.lane) + 1]));
    set('.delete', { onclick: change('DELETE') });
    return element;
  }
}

const everyone = [LEAD, GUEST];
const wanted = new URLSearchParams(location.search).get('user');
const users = everyone.includes(wanted) ? [wanted] : everyone;
document.querySelector('main').append(...users.map((user) => new Pane(user).element));
