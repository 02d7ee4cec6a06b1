"""One channel of Supabase's Python client. It obeys JSON Lines, and prints what its callbacks get."""

import asyncio
import json
import sys
from typing import Any

from realtime import AsyncRealtimeClient


def report(kind: str, value: Any) -> None:
    print(json.dumps({"kind": kind, "value": value}), flush=True)


async def main(url: str, token: str, name: str, table: str) -> None:
    client = AsyncRealtimeClient(f"{url}/realtime/v1", token, initial_backoff=0.2, max_retries=10)
    config = {"broadcast": None, "presence": {"key": "python"}, "private": False}
    channel = client.channel(name, {"config": config})
    channel.on_broadcast("ping", lambda message: report("broadcast", message["payload"]))
    channel.on_presence_sync(lambda: report("present", sorted(channel.presence_state())))
    channel.on_postgres_changes(
        "*", lambda change: report("change", change["data"]["record"]), table=table, schema="public"
    )

    # As its manual does, this tracks without waiting for the answer to the join.
    await channel.subscribe(lambda status, error: report("status", status.value))
    await channel.track({"language": "python"})
    report("joining", True)

    while line := await asyncio.to_thread(sys.stdin.readline):
        await channel.send_broadcast("pong", json.loads(line))


asyncio.run(main(*sys.argv[1:]))
