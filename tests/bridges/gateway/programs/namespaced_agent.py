"""An agent on the OpenAI Agents SDK with two tools named `lookup`. It prints those that ran."""

import sys

import agents
import openai

ran = []


def lookup(place):
    return agents.function_tool(lambda: ran.append(place), name_override="lookup")


payroll = agents.tool_namespace(name="payroll", description="Pay.", tools=[lookup("payroll")])
model = agents.OpenAIResponsesModel("namespaced", openai.AsyncOpenAI(base_url=sys.argv[1]))
agent = agents.Agent(
    "Support", model=model, tools=[lookup("top"), *payroll, agents.ToolSearchTool()]
)
agents.Runner.run_sync(agent, "Hello")
print(*sorted(ran))
