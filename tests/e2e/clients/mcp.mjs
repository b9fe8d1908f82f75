// Uses every tool of `chit-shim mcp` through the official client, and prints what it saw as JSON.
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode: process.argv[2] } });
await client.connect(new StdioClientTransport({ command: 'chit-shim', args: ['mcp'] }));

const call = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
const status = async (token) =>
  (await fetch('https://other.test/', { headers: { authorization: `Bearer ${token}` } })).status;

const lease = JSON.parse(await call('request_token', { grant: 'other', reason: 'a test' }));
console.log(JSON.stringify({
  version: client.getNegotiatedProtocolVersion(),
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  grants: await call('list_grants', {}),
  before: await status(lease.token),
  returned: await call('return_token', { lease: lease.id }),
  after: await status(lease.token),
  why: await call('explain_refusal', {}),
}));
await client.close();
