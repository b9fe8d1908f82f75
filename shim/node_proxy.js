// Preloaded into Node.js by chit-shim. Node.js ignores the proxy variables unless it is told not to,
// so this sends its fetch and https requests through the proxy.
'use strict';

const DISPATCHER = Symbol.for('undici.globalDispatcher.1');

function isUnproxied(host) {
  return (process.env.NO_PROXY || '')
    .split(',')
    .some((entry) => host === entry || (entry.startsWith('.') && host.endsWith(entry)));
}

// Calls back with a TLS socket to options.host, tunnelled through the proxy.
function tunnel(options, callback) {
  const proxy = new URL(process.env.HTTPS_PROXY);
  const target = `${options.host}:${options.port}`;
  require('http')
    .request({ host: proxy.hostname, port: proxy.port, method: 'CONNECT', path: target,
               headers: { host: target }, agent: false })
    .once('error', callback)
    .once('connect', (reply, socket) => {
      if (reply.statusCode === 200) {
        callback(null, require('tls').connect({ ...options, socket }));
        return;
      }
      socket.destroy();
      callback(new Error(`chit refused ${target} with ${reply.statusCode}; run chit-shim why`));
    })
    .end();
}

function connectForFetch({ protocol, hostname, port }, callback) {
  const net = require('net');
  const secure = protocol === 'https:';
  const host = hostname.replace(/^\[|\]$/g, '');
  const options = { host, port: Number(port) || (secure ? 443 : 80) };
  const whenReady = (error, socket) => {
    if (error) {
      callback(error, null);
      return;
    }
    const fail = (cause) => callback(cause, null);
    socket.once('error', fail).once(secure ? 'secureConnect' : 'connect', () => {
      callback(null, socket.off('error', fail).setNoDelay(true));
    });
  };

  if (!net.isIP(host)) options.servername = host;
  if (secure && !isUnproxied(host)) tunnel(options, whenReady);
  else whenReady(null, (secure ? require('tls') : net).connect(options));
}

// The work waits for the first call, since loading fetch would slow every start of Node.js.
function proxyFetch() {
  const fetchDirectly = globalThis.fetch;
  let installed = false;

  globalThis.fetch = function fetch(input, init) {
    if (!installed) {
      installed = true;
      new Headers(); // loads fetch, and with it the default dispatcher
      const Agent = globalThis[DISPATCHER]?.constructor;
      if (Agent?.name === 'Agent') globalThis[DISPATCHER] = new Agent({ connect: connectForFetch });
    }
    return fetchDirectly(input, init);
  };
}

function proxyHttps() {
  const { prototype } = require('https').Agent;
  const connectDirectly = prototype.createConnection;

  prototype.createConnection = function createConnection(options, callback) {
    if (typeof callback !== 'function' || options.socket || options.socketPath ||
        isUnproxied(options.host)) {
      return connectDirectly.apply(this, arguments);
    }
    tunnel(options, callback);
    return undefined;
  };
}

function useProxy() {
  const http = require('http');
  if (http.setGlobalProxyFromEnv) {
    http.setGlobalProxyFromEnv();
    return;
  }
  if (typeof globalThis.fetch === 'function') proxyFetch();
  proxyHttps();
}

const usesProxyItself =
  process.env.NODE_USE_ENV_PROXY === '1' && process.allowedNodeEnvironmentFlags.has('--use-env-proxy');
if (process.env.HTTPS_PROXY && !usesProxyItself) useProxy();
