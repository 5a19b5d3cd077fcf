"""One fan-out of one-turn conversations. The caller supplies the isolated environment.

python contenders.py CONTENDER PROMPT...
"""

# Each contender imports its own library, so that none is charged for another's memory.
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

FanOut = Callable[[Sequence[str]], list[Any]]


def with_segue(name: str) -> FanOut:
    from segue import agent, flow, parallel

    def converse(prompt: str) -> str:
        with agent(name) as each:
            return each(prompt)

    @flow
    def fan_out(prompts: list[str]) -> list[str]:
        return parallel(converse, prompts, limit=len(prompts))

    return lambda prompts: fan_out(list(prompts))


def with_codex_sdk(shared: bool) -> FanOut:
    from openai_codex import Codex, Sandbox

    def converse(client: Codex, prompt: str) -> str | None:
        return client.thread_start(sandbox=Sandbox.workspace_write).run(prompt).final_response

    def alone(prompt: str) -> str | None:
        with Codex() as client:
            return converse(client, prompt)

    def together(prompts: Sequence[str]) -> list[str | None]:
        with Codex() as client:
            return _in_threads(functools.partial(converse, client), prompts)

    return together if shared else functools.partial(_in_threads, alone)


def with_claude_sdk() -> FanOut:
    import asyncio

    from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

    async def converse(prompt: str) -> str | None:
        # Segue keeps Claude Code's own system prompt, which the SDK drops unless asked.
        options = ClaudeAgentOptions(system_prompt={"type": "preset", "preset": "claude_code"})
        messages = [message async for message in query(prompt=prompt, options=options)]
        return next((message.result for message in messages if isinstance(message, ResultMessage)), None)

    async def fan_out(prompts: Sequence[str]) -> list[str | None]:
        return await asyncio.gather(*map(converse, prompts))

    return lambda prompts: asyncio.run(fan_out(prompts))


def with_bare_acp() -> FanOut:
    # Segue turns off opencode's titles and snapshots, so this side is spared them too.
    config = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])
    config |= {"agent": {"title": {"disable": True}}, "snapshot": False}
    os.environ["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    return functools.partial(_in_threads, _acp_conversation)


def _acp_conversation(prompt: str) -> str:
    chunks: list[str] = []
    with subprocess.Popen(["opencode", "acp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(method: str, **params: object) -> dict[str, Any]:
            assert process.stdin and process.stdout
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            for line in process.stdout:
                match json.loads(line):
                    case {"params": {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}}}:
                        chunks.append(text)
                    case {"result": result}:
                        return result
                    case {"error": error}:
                        raise RuntimeError(f"opencode refused {method}: {error}")
            raise RuntimeError(f"opencode ended during {method}.")

        try:
            call("initialize", protocolVersion=1, clientCapabilities={})
            session = call("session/new", cwd=os.getcwd(), mcpServers=[])["sessionId"]
            call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": prompt}])
        finally:
            process.terminate()
    return "".join(chunks)


def _in_threads(converse: Callable[[str], str | None], prompts: Sequence[str]) -> list[str | None]:
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(converse, prompts))


CONTENDERS: dict[str, Callable[[], FanOut]] = {
    "codex-segue": functools.partial(with_segue, "codex"),
    "codex-each": functools.partial(with_codex_sdk, shared=False),
    "codex-shared": functools.partial(with_codex_sdk, shared=True),
    "claude-segue": functools.partial(with_segue, "claude"),
    "claude-each": with_claude_sdk,
    "opencode-segue": functools.partial(with_segue, "opencode"),
    "opencode-each": with_bare_acp,
}


def main(contender: str, prompts: Sequence[str]) -> dict[str, Any]:
    fan_out = CONTENDERS[contender]()
    began = time.perf_counter()
    answers = fan_out(prompts)
    return {"seconds": time.perf_counter() - began, "answers": answers}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2:])))
