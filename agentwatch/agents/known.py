"""The coding agents that can be wired."""

from agentwatch.agents.base import CodingAgent
from agentwatch.agents.claude import ClaudeCode
from agentwatch.agents.codex import Codex
from agentwatch.agents.gemini import GeminiCli
from agentwatch.agents.opencode import Opencode

AGENTS: dict[str, CodingAgent] = {
    agent.name: agent for agent in (ClaudeCode(), Codex(), GeminiCli(), Opencode())
}
