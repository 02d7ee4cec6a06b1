-- Who is online and typing: a team's members share the room of its name. It needs schema realtime,
-- which `rowcast helpers --channels` prints.
CREATE POLICY team ON realtime.messages
    USING (EXISTS (SELECT FROM members WHERE member = signed_in_user() AND team = realtime.topic()));
