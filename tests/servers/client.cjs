// The official TypeScript client, used on the bridge. Arguments: the era, then the bridge's command line, or a URL and a token.
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function main(era, command, ...args) {
  const options = { capabilities: { elicitation: {} }, versionNegotiation: { mode: era === "old" ? "legacy" : { pin: "2026-07-28" } } };
  const client = new Client({ name: "ts", version: "2" }, options);
  client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: { name: "ts" } }));
  const requestInit = { headers: { Authorization: `Bearer ${args[0]}` } };
  const isUrl = /^https?:/.test(command);
  await client.connect(isUrl ? new StreamableHTTPClientTransport(new URL(command), { requestInit }) : new StdioClientTransport({ command, args, env: process.env }));
  const progress = [];
  const text = async (name, given, more) => (await client.callTool({ name, arguments: given }, more)).content[0].text;
  const seen = {
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    slow: await text("s__slow", { text: "x", seconds: 0.2 }, { onprogress: (note) => progress.push(note.progress) }),
    hello: await text("s__hello", {}),
    resource: (await client.readResource({ uri: (await client.listResources()).resources[0].uri })).contents[0].uri,
    prompt: (await client.getPrompt({ name: "s__greet", arguments: { name: "Al" } })).messages[0].content.text,
    progress,
  };
  await client.close();
  console.log(JSON.stringify(seen));
}
main(...process.argv.slice(2));
