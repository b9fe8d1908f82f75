// Usage: node get.cjs CLIENT URL. Prints the body, or a WebSocket's first message.
const [client, url] = process.argv.slice(2);
const print = (body) => console.log(`${body}`);

const get = {
  fetch: async () => print(await (await fetch(url)).text()),
  https: () => require('https').get(url, (reply) => reply.on('data', print)),
  ws: () => {
    const socket = new (require('ws'))(url.replace('https:', 'wss:'));
    socket.on('message', (message) => {
      print(message);
      socket.terminate();
    });
  },
};
get[client]();
