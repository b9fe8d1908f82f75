// Streams one reply with each official SDK, given no options, and prints each piece as it comes.
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';

const messages = [{ role: 'user', content: 'Greet me.' }];

await new Anthropic().messages
  .stream({ model: 'stand-in', max_tokens: 16, messages })
  .on('text', (text) => console.log(text))
  .finalMessage();

const openai = new OpenAI();
const chunks = await openai.chat.completions.create({ model: 'stand-in', messages, stream: true });
for await (const chunk of chunks) console.log(chunk.choices[0].delta.content);

await openai.files.list().catch((error) => console.log(error.status, error.message));
