// An agent: every server of a config file, as tools for a model behind an OpenAI-compatible API.
//   OPENAI_BASE_URL=… OPENAI_API_KEY=… MODEL=… node agent-loop.js .mcp.json "What do you remember?"
import { connectAll, loadConfig } from 'mcpwire/agent';

const [configFile, question] = process.argv.slice(2);
const { OPENAI_BASE_URL, OPENAI_API_KEY, MODEL } = process.env;
if (!question || !OPENAI_BASE_URL) throw new Error('Set OPENAI_BASE_URL, and give a config file and a question.');

const onWarning = (server, cause) => console.error(`${server}: ${cause}`);
const tools = await connectAll(await loadConfig(configFile, { onWarning }), { onWarning });

try {
  const messages = [{ role: 'user', content: question }];
  for (let step = 0; step < 10; step++) {
    const message = await askModel(messages);
    if (message.content) console.log(message.content);
    const replies = await tools.openaiChat.answer(message.tool_calls);
    if (replies.length === 0) break;
    messages.push(message, ...replies);
  }
} finally {
  await tools.close();
}

async function askModel(messages) {
  const response = await fetch(`${OPENAI_BASE_URL}/chat/completions`, {
    method: 'POST',
    headers: { authorization: `Bearer ${OPENAI_API_KEY}`, 'content-type': 'application/json' },
    body: JSON.stringify({ model: MODEL, messages, tools: tools.openaiChat.definitions() }),
  });
  if (!response.ok) throw new Error(`The model's API answered ${response.status}: ${await response.text()}`);
  return (await response.json()).choices[0].message;
}
