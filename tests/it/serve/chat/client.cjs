// Holds a streamed conversation through the official client, and prints each reply's deltas as JSON.
//
// node client.cjs MESSAGE...

const assert = require("node:assert");
const { OpenAI, AuthenticationError } = require("openai");

async function main() {
  const client = new OpenAI();
  const [model] = await Array.fromAsync(client.models.list());
  const messages = [{ role: "system", content: "Be brief." }];
  const replies = [];
  for (const content of process.argv.slice(2)) {
    messages.push({ role: "user", content });
    const deltas = [];
    const completion = await client.chat.completions
      .stream({ model: model.id, messages, stream_options: { include_usage: true } })
      .on("content", (delta) => deltas.push(delta))
      .finalChatCompletion();
    assert(completion.choices[0].finish_reason === "stop" && completion.usage.total_tokens > 0);
    messages.push(completion.choices[0].message);
    replies.push(deltas);
  }

  const error = await new OpenAI({ apiKey: "wrong" }).models.list().catch((error) => error);
  assert(error instanceof AuthenticationError);
  console.log(JSON.stringify({ replies, error: error.error.message }));
}

main();
