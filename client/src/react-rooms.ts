import { useCallback, useEffect, useMemo, useRef, useSyncExternalStore } from 'react';
import type { Rowcast } from './client.js';
import { CONNECTING, type AnyRow, type Result } from './result.js';
import { Room, type Broadcast, type Presence, type RoomOptions } from './room.js';

/**
 * A room that is joined for as long as the component is mounted. A null name gives none. `replay`
 * counts as it was when the room was joined, so it may be written as `{ since: Date.now() - … }`.
 */
export function useRoom<State = AnyRow>(
  client: Rowcast,
  name: string | null,
  options: RoomOptions = {},
): Room<State> | null {
  const room = useMemo(
    () => (name === null ? null : new Room<State>(client, name, options)),
    [client, name, options.public, options.self, options.presence],
  );
  useEffect(() => {
    room?.join();
    return () => room?.leave();
  }, [room]);
  return room;
}

/** Who is in the room. With a `state`, this member is among them; it may be made anew in each render. */
export function usePresence<State>(
  room: Room<State> | null,
  state?: State | null,
): Result<Presence<State>> {
  const subscribe = useCallback((changed: () => void) => room?.subscribe(changed) ?? (() => {}), [room]);
  const presence = useSyncExternalStore(
    subscribe,
    () => room?.presence ?? CONNECTING,
    () => CONNECTING,
  );

  // A room forgets its state when the user changes.
  const tracks = state !== undefined;
  useEffect(() => {
    if (tracks) void room?.track(state);
  }, [room, room?.client.generation, JSON.stringify(state)]);
  useEffect(() => () => void (tracks && room?.track(null)), [room, tracks]);
  return presence;
}

/** Calls the latest `handle` with each broadcast of `event`, or of any with `*`. */
export function useBroadcast<Payload = unknown>(
  room: Pick<Room, 'on'> | null,
  event: string,
  handle: (broadcast: Broadcast<Payload>) => void,
): void {
  const latest = useRef(handle);
  useEffect(() => void (latest.current = handle));
  useEffect(() => room?.on<Payload>(event, (broadcast) => latest.current(broadcast)), [room, event]);
}
