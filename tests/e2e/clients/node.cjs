// Plain Node.js: fetch and https reach the upstream, and the agent's own server stays local.
const http = require('http');
const https = require('https');

const server = http.createServer((_, reply) => reply.end('local')).listen(0, '127.0.0.1', async () => {
  console.log(await (await fetch('https://other.test/fetch')).text());
  console.log(await (await fetch(`http://127.0.0.1:${server.address().port}/`)).text());
  await fetch('https://cdn.test/').catch((error) => console.log(error.cause.message));
  https.get('https://other.test/https', (reply) => reply.on('data', (body) => console.log(`${body}`)));
  server.close();
  server.closeAllConnections();
});
