// Options for Supabase's `createClient` that send REST and Realtime to Rowcast.
//
// The client keeps Supabase's address, from which it derives the names of its cookies and the
// addresses of Auth, Storage and Edge Functions. Only its `fetch` and its WebSocket are replaced.

type SocketClass = new (url: string, protocols?: string | string[]) => unknown;

/** The options of `createClient` that are wrapped. Any others pass through. */
export interface SupabaseOptions {
  global?: { fetch?: typeof fetch; [option: string]: unknown };
  realtime?: { transport?: SocketClass; [option: string]: unknown };
}

export interface RowcastOptions {
  global: { fetch: typeof fetch };
  realtime: { transport: typeof WebSocket };
}

/** The first match names the service: a later one may be part of a stored file's name. */
const SERVICE = /\/(rest|realtime|auth|storage|functions|graphql)\/v1(?=\/|$)/;

/** Rowcast's address for a request to Supabase, or null if Supabase is to answer it. */
function redirect(rowcast: URL, request: string | URL): string | null {
  const { pathname, search } = new URL(request);
  const service = SERVICE.exec(pathname);
  if (service?.[1] !== 'rest' && service?.[1] !== 'realtime') return null;

  const base = `${rowcast.origin}${rowcast.pathname}`.replace(/^ws/, 'http').replace(/\/$/, '');
  return `${base}${pathname.slice(service.index)}${search}`;
}

function parseAddress(address: string): URL {
  if (!/^(http|ws)s?:\/\/./i.test(address))
    throw new TypeError(`Rowcast's address must start with https:// or http://, not "${address}"`);
  return new URL(address);
}

/**
 * `createClient(url, key, viaRowcast('https://live.example.com'))`, and the same for
 * `createBrowserClient` and `createServerClient`. Pass your own `global` and `realtime` options
 * through `options`.
 */
export function viaRowcast<Options extends object = object>(
  address: string,
  options?: Options & SupabaseOptions,
): Options & RowcastOptions {
  const rowcast = parseAddress(address);

  // The globals are looked up at each use, since frameworks replace them and servers may lack one.
  const redirectingFetch: typeof fetch = (input, init) => {
    const send = options?.global?.fetch ?? fetch;
    const isRequest = typeof input === 'object' && 'url' in input;
    const url = redirect(rowcast, isRequest ? input.url : input);
    return send(url && isRequest ? new Request(url, input) : (url ?? input), init);
  };

  function RedirectingSocket(url: string, protocols?: string | string[]): unknown {
    const Socket = options?.realtime?.transport ?? globalThis.WebSocket;
    if (!Socket) throw new TypeError("there is no WebSocket: pass the ws package's as realtime.transport");
    return new Socket((redirect(rowcast, url) ?? url).replace(/^http/, 'ws'), protocols);
  }

  return {
    ...(options as Options),
    global: { ...options?.global, fetch: redirectingFetch },
    realtime: { ...options?.realtime, transport: RedirectingSocket as unknown as typeof WebSocket },
  };
}
