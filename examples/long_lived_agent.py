# mypy: disable-error-code="import"
"""An agent of the OpenAI Agents SDK whose sandbox outlives its process.

Usage: long_lived_agent.py IMAGE STATE_FILE PROMPT

Each call resumes the session in STATE_FILE, or creates one, and pauses it afterwards with its files and processes.
"""

import asyncio
import json
import sys
from pathlib import Path

from agents import Model, RunConfig, Runner
from agents.sandbox import SandboxAgent, SandboxRunConfig

from lockrun.adapters.openai_agents import LockrunSandboxClient, LockrunSandboxClientOptions


async def ask(image: str, state_file: Path, prompt: str, model: Model | None = None) -> str:
    client = LockrunSandboxClient(image=image, memory="1G")
    if state_file.exists():
        session = await client.resume(client.deserialize_session_state(json.loads(state_file.read_text())))
    else:
        session = await client.create(options=LockrunSandboxClientOptions(pause_on_exit=True))
    async with session:
        state_file.write_text(json.dumps(client.serialize_session_state(session.state)))
        agent = SandboxAgent(name="Developer", model=model)
        result = await Runner.run(agent, prompt, run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
    return str(result.final_output)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(asyncio.run(ask(sys.argv[1], Path(sys.argv[2]), sys.argv[3])))
