"""Unmodified smolagents. Each variant's name picks the LLM's script."""

import inspect
import json

import bodies
import scripted
from smolagents import ActionStep, ChatMessage, CodeAgent, Model, Tool, ToolCallingAgent, tool
from smolagents.agents import ToolOutput

errors = []


class Scripted(Model):
    def __init__(self, script):
        super().__init__()
        self.script, self.turns, self.results, self.asked = script, 0, {}, []

    def generate(self, messages, **_options):
        said = scripted.ask(f"[{self.script}]", self.turns, self.results)
        self.turns += 1
        self.asked = [("end", "final_answer", {"answer": said})] if isinstance(said, str) else said
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": args}}
            for id, name, args in self.asked
        ]
        return ChatMessage("assistant", "", calls)


class Coder(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **_options):
        return ChatMessage("assistant", f"<code>{next(self.steps)}</code>")


def as_class(body, method):
    """smolagents has no async tools, and some of its classes replace `__call__`."""
    signature = inspect.signature(body)
    kinds = {str: "string", int: "integer", bool: "boolean"}
    inputs = {
        name: {"type": kinds[each.annotation], "description": name}
        for name, each in signature.parameters.items()
    }

    def call(self, *args, sanitize_inputs_outputs=False, **kwargs):
        return body(*args, **kwargs)

    fields = {"name": body.__name__, "description": "", "inputs": inputs, "output_type": "string"}
    fields |= {"skip_forward_signature_validation": True}
    return type(
        "Made", (Tool,), fields | {method: call if method == "__call__" else staticmethod(body)}
    )()


@tool
def export(ref: str, days: int = 365) -> str:
    """Export some days of data.

    Args:
        ref: The call's id.
        days: How many.
    """
    return bodies.export(ref, days)


tools = {body.__name__: as_class(body, "forward") for body in bodies.ALL} | {"export": export}
tools["summarise_async"] = as_class(bodies.summarise, "forward")
tools["summarise_async"].name = "summarise_async"


def agent(script, name="Researcher", given=None, **options):
    given = list(tools.values()) if given is None else given
    return ToolCallingAgent(given, Scripted(script), name=name, verbosity_level=-1, **options)


def run(agent):
    for event in agent.run("Go.", stream=True):
        if isinstance(event, ToolOutput):
            agent.model.results[event.id] = event.observation
            errors.extend([event.id] * event.observation.startswith("Error: "))
        elif isinstance(event, ActionStep) and event.error:
            [(id, *_)] = agent.model.asked
            agent.model.results[id] = str(event.error)
            errors.append(id)
    return event.output


def code():
    coder = Coder(
        "text = read_document('code.read', 'docs/a.txt')\nprint(export('code.clamp', 500))",
        "import pathlib\nprint(pathlib.Path('secrets/key').read_text())",
        "publish('code.role')",
        "print('forbidden words')",
        "final_answer(text)",
    )
    options = {"additional_authorized_imports": ["pathlib"], "verbosity_level": -1}
    agent = CodeAgent(list(tools.values()), coder, name="Researcher", **options)
    answer = agent.run("Go.")
    steps = [step for step in agent.memory.steps if isinstance(step, ActionStep)]
    told = {step.tool_calls[0].id: str(step.error or step.observations) for step in steps}
    return told | {"answer": answer}


if bodies.IS_CONTROL:
    results = {"control": run(agent("control")), "code": code()}
else:
    coworker = agent("coworker", "delegate_work_to_coworker", description="Publishes.")
    classes = [as_class(body, "__call__") for body in bodies.FOR_CLASSES]
    results = {
        "smolagents": run(agent("smolagents")),
        "classes": run(agent("classes", given=classes)),
        "delegates": run(agent("delegates", "Manager", [], managed_agents=[coworker])),
        "code": code(),
        "blocked": bodies.outcome(lambda: tools["publish"]("blocked")),
        "around": bodies.around(),
    }
print(json.dumps(results | {"errors": errors}))
