// Preloaded into the conformance suite, which has no option for a token.
require("node:diagnostics_channel").subscribe("undici:request:create", ({ request }) =>
  request.addHeader("Authorization", `Bearer ${process.env.BEARER_TOKEN}`),
);
