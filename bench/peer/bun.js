// The least that a server with rooms could do, on Bun's built-in publish. It checks nothing, and passes
// on each broadcast as it came, unparsed.
/* global Bun */
Bun.serve({
  hostname: '127.0.0.1',
  port: Number(process.argv[2]),
  fetch: (request, server) => void server.upgrade(request, { data: {} }),
  websocket: {
    message(socket, text) {
      if (socket.data.room) return void socket.publish(socket.data.room, text);
      const { type, room } = JSON.parse(text);
      if (type === 'join') socket.subscribe((socket.data.room = room));
      socket.send(JSON.stringify({ type: type === 'join' ? 'joined' : 'authenticated' }));
    },
  },
});
console.log('ready');
