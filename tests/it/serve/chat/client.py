"""Holds a streamed conversation through the official client, and prints each reply's deltas as JSON.

client.py MESSAGE...
"""

import json
import sys

import openai

client = openai.OpenAI()
[model] = client.models.list()
messages = [{"role": "system", "content": "Be brief."}]
replies = []
for text in sys.argv[1:]:
    messages.append({"role": "user", "content": text})
    options = {"model": model.id, "messages": messages, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(**options) as stream:
        replies.append([event.delta for event in stream if event.type == "content.delta" and event.delta])
        completion = stream.get_final_completion()
    assert completion.choices[0].finish_reason == "stop" and completion.usage.total_tokens > 0
    messages.append(completion.choices[0].message)

try:
    openai.OpenAI(api_key="wrong").models.list()
except openai.AuthenticationError as error:
    print(json.dumps({"replies": replies, "error": error.body["message"]}))
