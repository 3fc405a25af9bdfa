"""The official Python client, driven by JSON lines on stdin. Usage: client.py MODE SUPPORTS_ELICITATION COMMAND..."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters, types


async def main(mode: str, supports_elicitation: str, command: str, *args: str) -> None:
    request: dict[str, Any] = {}
    forms: list[str] = []
    progress: list[float] = []

    async def answer_form(_: object, form: types.ElicitRequestParams) -> types.ElicitResult:
        forms.append(form.message)
        return types.ElicitResult(**request["answers"].pop(0))

    async def record_progress(done: float, _total: float | None, _message: str | None) -> None:
        progress.append(done)

    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    callback = answer_form if supports_elicitation == "true" else None
    async with Client(server, mode=mode, elicitation_callback=callback) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            request, forms, progress = json.loads(line), [], []
            try:
                if request["tool"] is None:
                    result = await client.list_tools()
                else:
                    call = client.call_tool(request["tool"], request["args"], progress_callback=record_progress)
                    result = await asyncio.wait_for(call, request["timeout_seconds"])
                reply = result.model_dump(mode="json", by_alias=True)
            except Exception as error:
                reply = {"thrown": repr(error)}
            observed = {"forms": forms, "progress": progress, "version": client.protocol_version}
            print(json.dumps(reply | observed), flush=True)


asyncio.run(main(*sys.argv[1:]))
