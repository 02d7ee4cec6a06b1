-- The capture functions have new bodies and new places. The higher version has instances of earlier
-- releases leave those alone, where they would otherwise put their own back.

-- The grants on Rowcast's tables that were made for dumps' sake, so that no other is ever revoked.
CREATE TABLE rowcast.dump_grants (
    role name,
    relation name,
    PRIMARY KEY (role, relation)
);
CALL rowcast.make_private('rowcast.dump_grants');
