"""A crew that knows nothing of agentwatch. Its tools leave a line in ran.txt."""

import sys

from crewai import LLM, Agent, Crew, Task
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.tools import tool


class TextOnly(OpenAICompletion):
    """A model that writes its calls as text."""

    def supports_function_calling(self):
        return False


def ran(line):
    with open("ran.txt", "a") as file:
        print(line, file=file)
    return "Done."


@tool("lookup_order")
def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return ran(f"lookup_order {order_id}")


@tool("refund")
def refund(order_id: str) -> str:
    """Refund an order."""
    return ran(f"refund {order_id}")


for url in sys.argv[1:]:
    kind = TextOnly if url.endswith("#text") else LLM
    llm = kind(model="gpt-4o", base_url=url.removesuffix("#text"), api_key="not-a-key")
    agents = [
        Agent(role=role, goal="Help.", backstory="Careful.", tools=[lookup_order, refund], llm=llm)
        for role in ("Support", "Sr. Billing")
    ]
    tasks = [Task(description="Order 123456.", expected_output="A line.", agent=a) for a in agents]
    ran(f"finished: {Crew(agents=agents, tasks=tasks).kickoff().raw}")
