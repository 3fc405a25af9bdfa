// The official TypeScript client, driven by JSON lines on stdin. Usage: client.cjs SUPPORTS_ELICITATION COMMAND...

const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main(supportsElicitation, command, ...args) {
  let request, forms, progress;
  const capabilities = supportsElicitation === "true" ? { elicitation: {} } : {};
  const client = new Client({ name: "test", version: "1" }, { capabilities });
  if (capabilities.elicitation) {
    client.setRequestHandler(ElicitRequestSchema, (form) => {
      forms.push(form.params.message);
      return request.answers.shift();
    });
  }
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  for await (const line of createInterface({ input: process.stdin })) {
    [request, forms, progress] = [JSON.parse(line), [], []];
    const options = { timeout: request.timeout_seconds * 1000, onprogress: (update) => progress.push(update.progress) };
    const call = request.tool === null
      ? client.listTools()
      : client.callTool({ name: request.tool, arguments: request.args }, undefined, options);
    const reply = await call.catch((error) => ({ thrown: String(error) }));
    console.log(JSON.stringify({ ...reply, forms, progress }));
  }
  await client.close();
}

main(...process.argv.slice(2));
