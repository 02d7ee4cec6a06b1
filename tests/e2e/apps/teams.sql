-- Teams with invitations. Members are added only through functions, which also keep a log.
CREATE TYPE team_role AS ENUM ('owner', 'member');
CREATE TABLE teams (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text NOT NULL);
CREATE TABLE profiles (id uuid PRIMARY KEY DEFAULT auth.uid(), name text NOT NULL);
CREATE TABLE memberships (
    team_id uuid REFERENCES teams ON DELETE CASCADE,
    user_id uuid REFERENCES profiles,
    role team_role NOT NULL,
    PRIMARY KEY (team_id, user_id)
);
CREATE TABLE activity (
    team_id uuid REFERENCES teams ON DELETE CASCADE,
    what text,
    agent text DEFAULT current_setting('request.headers', true)::json ->> 'x-app'
);

CREATE SCHEMA private;
GRANT USAGE ON SCHEMA private TO authenticated;
CREATE TABLE private.invitations (
    token uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    team_id uuid REFERENCES teams ON DELETE CASCADE,
    email text NOT NULL,
    role team_role NOT NULL
);

CREATE FUNCTION private.my_teams(at_least team_role DEFAULT 'member') RETURNS SETOF uuid
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = '' AS $$
    SELECT team_id FROM public.memberships WHERE user_id = auth.uid() AND role <= at_least
$$;

ALTER TABLE teams ENABLE ROW LEVEL SECURITY;
ALTER TABLE profiles ENABLE ROW LEVEL SECURITY;
ALTER TABLE memberships ENABLE ROW LEVEL SECURITY;
ALTER TABLE activity ENABLE ROW LEVEL SECURITY;
CREATE POLICY read ON teams FOR SELECT USING (id IN (SELECT private.my_teams()));
CREATE POLICY read ON profiles FOR SELECT USING (true);
CREATE POLICY own ON profiles USING (id = auth.uid());
CREATE POLICY read ON memberships FOR SELECT USING (team_id IN (SELECT private.my_teams()));
CREATE POLICY remove ON memberships FOR DELETE USING (team_id IN (SELECT private.my_teams('owner')));
CREATE POLICY read ON activity FOR SELECT USING (team_id IN (SELECT private.my_teams()));
GRANT ALL ON ALL TABLES IN SCHEMA public TO authenticated;

ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT EXECUTE ON FUNCTIONS TO authenticated;

CREATE FUNCTION create_team(name text) RETURNS teams
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public AS $$
DECLARE
    team teams;
BEGIN
    INSERT INTO teams (name) VALUES (create_team.name) RETURNING * INTO team;
    INSERT INTO memberships VALUES (team.id, auth.uid(), 'owner');
    RETURN team;
END $$;

CREATE FUNCTION invite(team uuid, emails text[], role team_role DEFAULT 'member') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public AS $$
BEGIN
    IF team NOT IN (SELECT private.my_teams('owner')) THEN
        RAISE SQLSTATE 'PT403' USING MESSAGE = 'only an owner may invite';
    END IF;
    INSERT INTO private.invitations (team_id, email, role) SELECT team, unnest(emails), invite.role;
END $$;

CREATE FUNCTION my_invitations() RETURNS TABLE (token uuid, team text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = public AS $$
    SELECT i.token, t.name FROM private.invitations i JOIN teams t ON t.id = i.team_id
    WHERE i.email = auth.jwt() ->> 'email' ORDER BY t.name
$$;

CREATE FUNCTION accept_invitation(token uuid) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public AS $$
DECLARE
    invitation private.invitations;
BEGIN
    DELETE FROM private.invitations i
    WHERE i.token = accept_invitation.token AND i.email = auth.jwt() ->> 'email'
    RETURNING * INTO invitation;
    IF NOT FOUND THEN
        RAISE 'there is no such invitation';
    END IF;
    INSERT INTO memberships VALUES (invitation.team_id, auth.uid(), invitation.role);
    INSERT INTO activity (team_id, what) VALUES (invitation.team_id, invitation.email || ' joined');
    RETURN invitation.team_id;
END $$;

CREATE FUNCTION my_role(teams) RETURNS team_role LANGUAGE sql STABLE
AS $$ SELECT role FROM public.memberships WHERE team_id = $1.id AND user_id = auth.uid() $$;
