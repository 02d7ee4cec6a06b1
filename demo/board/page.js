// One pane for each user, with a client and a token of its own. Panes draw only what live queries
// bring: buttons just write to the database. `?user=owl` shows one pane alone.
import { Rowcast } from 'rowcast';
import { fromTemplate, rowList, showProblem, showStatus } from '../dom.js';

const TEAM = 'launch';
const LEAD = 'fox';
const GUEST = 'owl';
const LANES = ['todo', 'doing', 'done'];

// A real app would ask its identity provider.
const fetchTokens = async () => (await fetch('tokens.json', { cache: 'no-store' })).json();

const nameOf = (user) => user.replace(/^./, (first) => first.toUpperCase());

function drawAvatar(avatar, user) {
  avatar.dataset.user = user;
  avatar.title = nameOf(user);
  avatar.textContent = nameOf(user).charAt(0);
}

class Pane {
  element = fromTemplate('pane');

  constructor(user) {
    this.user = user;
    this.element.ariaLabel = nameOf(user);
    drawAvatar(this.part('.avatar'), user);
    Object.assign(this.part('h2 a'), { textContent: nameOf(user), href: `?user=${user}` });
    this.part('form').onsubmit = (event) => this.addCard(event);

    const lanes = LANES.map((lane) =>
      rowList(this.part(`[data-lane=${lane}] ul`), (card) => this.drawCard(card)),
    );
    const rowcast = new Rowcast(location.origin, { token: () => this.token() });
    rowcast.subscribe(`members?team=eq.${TEAM}`, ({ rows }) => this.showMembers(rows));
    rowcast.subscribe('cards?order=id', (cards) => {
      showStatus(this.element, cards);
      lanes.forEach((show, at) => show(cards.rows.filter((card) => card.lane === LANES[at])));
    });
  }

  part(selector) {
    return this.element.querySelector(selector);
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
      showProblem(this.element, response.ok ? null : await response.json());
      return response.ok;
    } catch (error) {
      showProblem(this.element, error);
      return false;
    }
  }

  async addCard(event) {
    event.preventDefault();
    const form = event.target;
    const team = event.submitter?.name === 'shared' ? TEAM : null;
    if (await this.write('POST', 'cards', { title: form.elements.title.value, team })) form.reset();
  }

  showMembers(members) {
    const isMember = (user) => members.some(({ member }) => member === user);
    this.part('.standing').textContent = isMember(this.user) ? 'In the team' : 'Not in the team';
    if (this.user !== LEAD) return;

    const button = this.part('.membership');
    button.hidden = members.length === 0;
    if (button.classList.toggle('removes', isMember(GUEST))) {
      button.textContent = `Remove ${nameOf(GUEST)} from the team`;
      button.onclick = () => this.write('DELETE', `members?team=eq.${TEAM}&member=eq.${GUEST}`);
    } else {
      button.textContent = `Add ${nameOf(GUEST)} to the team`;
      button.onclick = () => this.write('POST', 'members', { team: TEAM, member: GUEST });
    }
  }

  drawCard(card) {
    const element = fromTemplate('card');
    const change = (method, row) => () => this.write(method, `cards?id=eq.${card.id}`, row);
    const set = (selector, properties) =>
      Object.assign(element.querySelector(selector), properties);
    const mover = (lane) => ({ hidden: !lane, onclick: change('PATCH', { lane }) });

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
