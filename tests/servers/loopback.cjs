// Preloaded into node programs that would listen on every interface.
const net = require("node:net");
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (first, ...rest) {
  const callback = rest.filter((each) => typeof each === "function");
  const options = typeof first === "object" ? first : { port: Number(first) };
  return listen.call(this, { ...options, host: "127.0.0.1" }, ...callback);
};
// With a host, node looks it up first, and address() is null until then. Some callers do not wait.
const dns = require("node:dns");
const lookup = dns.lookup;
dns.lookup = (host, options, done) =>
  host === "127.0.0.1" && options.all ? done(null, [{ address: host, family: 4 }]) : lookup(host, options, done);
