-- A tool for teams, in 15 tables: projects, tasks, chat and documents. Teams have 20 members, and
-- team t has project t, channel t, and every row whose id is t modulo the number of teams.
CREATE TABLE profiles (id uuid PRIMARY KEY, name text NOT NULL, last_seen timestamptz);
CREATE TABLE teams (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE memberships (
    team_id int REFERENCES teams, user_id uuid REFERENCES profiles, PRIMARY KEY (team_id, user_id));
CREATE TABLE projects (id int PRIMARY KEY, team_id int REFERENCES teams, name text NOT NULL);
CREATE TYPE task_status AS ENUM ('open', 'started', 'done');
CREATE TABLE tasks (
    id serial PRIMARY KEY, project_id int REFERENCES projects, assignee_id uuid REFERENCES profiles,
    title text NOT NULL, status task_status NOT NULL DEFAULT 'open', place numeric NOT NULL DEFAULT 0);
CREATE TABLE labels (id serial PRIMARY KEY, team_id int REFERENCES teams, name text NOT NULL);
CREATE TABLE task_labels (
    task_id int REFERENCES tasks, label_id int REFERENCES labels, PRIMARY KEY (task_id, label_id));
CREATE TABLE comments (
    id serial PRIMARY KEY, task_id int REFERENCES tasks, author_id uuid REFERENCES profiles, body text);
CREATE TABLE time_entries (
    id serial PRIMARY KEY, team_id int REFERENCES teams, user_id uuid NOT NULL, minutes int NOT NULL);
CREATE TABLE channels (id int PRIMARY KEY, team_id int REFERENCES teams, name text NOT NULL);
CREATE TABLE messages (
    id serial PRIMARY KEY, channel_id int REFERENCES channels, author_id uuid REFERENCES profiles,
    body text NOT NULL);
CREATE TABLE documents (
    id serial PRIMARY KEY, team_id int REFERENCES teams, title text NOT NULL, body text NOT NULL);
CREATE TABLE notifications (
    id serial PRIMARY KEY, user_id uuid NOT NULL, body text, seen boolean NOT NULL DEFAULT false);
CREATE TABLE preferences (user_id uuid PRIMARY KEY, theme text NOT NULL DEFAULT 'light');
CREATE TABLE announcements (id serial PRIMARY KEY, body text NOT NULL);

INSERT INTO profiles SELECT id, name FROM users;
INSERT INTO teams SELECT DISTINCT room_id, 'team ' || room_id FROM members;
INSERT INTO memberships SELECT room_id, user_id FROM members;
INSERT INTO preferences SELECT id FROM users;
INSERT INTO projects SELECT id, id, 'project ' || id FROM teams;
INSERT INTO channels SELECT id, id, 'general' FROM teams;
INSERT INTO announcements (body) SELECT 'news ' || n FROM generate_series(1, 10) n;

CREATE VIEW numbers AS
SELECT n, n % (SELECT count(*) FROM teams)::int AS team, user_id(n % (SELECT count(*) FROM users)::int) AS who,
       (n - 1) / (SELECT count(*) FROM teams) AS turn
FROM generate_series(1, 100 * (SELECT count(*) FROM users)::int) n;
INSERT INTO tasks (project_id, assignee_id, title, place)
SELECT team, who, 'task ' || n, n FROM numbers WHERE turn < 200;
INSERT INTO labels (team_id, name) SELECT team, 'label ' || n FROM numbers WHERE turn < 10;
INSERT INTO task_labels SELECT id, 1 + (id - 1) % (SELECT count(*) FROM labels) FROM tasks;
INSERT INTO comments (task_id, author_id, body) SELECT id, assignee_id, 'a comment' FROM tasks;
INSERT INTO time_entries (team_id, user_id, minutes) SELECT team, who, 30 FROM numbers WHERE turn < 400;
INSERT INTO messages (channel_id, author_id, body) SELECT team, who, md5(n::text) FROM numbers;
INSERT INTO documents (team_id, title, body)
SELECT team, 'document ' || n, repeat('words ', 300) FROM numbers WHERE turn < 30;
INSERT INTO notifications (user_id, body) SELECT who, 'news' FROM numbers WHERE turn < 400;
DROP VIEW numbers;

CREATE INDEX ON memberships (user_id);
CREATE INDEX ON tasks (project_id, place);
CREATE INDEX ON tasks (assignee_id);
CREATE INDEX ON labels (team_id);
CREATE INDEX ON task_labels (label_id);
CREATE INDEX ON comments (task_id);
CREATE INDEX ON comments (author_id);
CREATE INDEX ON time_entries (team_id);
CREATE INDEX ON time_entries (user_id);
CREATE INDEX ON messages (channel_id, id);
CREATE INDEX ON messages (author_id);
CREATE INDEX ON documents (team_id);
CREATE INDEX ON notifications (user_id, id);

CREATE FUNCTION my_teams() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
AS $$ SELECT team_id FROM memberships WHERE user_id = auth.uid() $$;

DO $$ DECLARE name text; rule text; BEGIN
    FOR name, rule IN VALUES
        ('profiles', '(SELECT auth.uid()) IS NOT NULL'),
        ('announcements', 'true'),
        ('notifications', 'user_id = (SELECT auth.uid())'),
        ('preferences', 'user_id = (SELECT auth.uid())'),
        ('teams', 'id IN (SELECT my_teams())'),
        ('memberships', 'team_id IN (SELECT my_teams())'),
        ('projects', 'team_id IN (SELECT my_teams())'),
        ('labels', 'team_id IN (SELECT my_teams())'),
        ('time_entries', 'team_id IN (SELECT my_teams())'),
        ('channels', 'team_id IN (SELECT my_teams())'),
        ('documents', 'team_id IN (SELECT my_teams())'),
        ('tasks', 'project_id IN (SELECT id FROM projects)'),
        ('messages', 'channel_id IN (SELECT id FROM channels)'),
        ('task_labels', 'label_id IN (SELECT id FROM labels)'),
        ('comments', 'EXISTS (SELECT FROM tasks WHERE tasks.id = task_id)')
    LOOP
        EXECUTE format('GRANT SELECT ON %1$I TO authenticated;
                        ALTER TABLE %1$I ENABLE ROW LEVEL SECURITY;
                        CREATE POLICY main ON %1$I USING (%2$s)', name, rule);
    END LOOP;
END $$;
