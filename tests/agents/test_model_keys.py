"""Each real agent reaches its model over TLS, with a key that it never had."""

import json

import pytest

from tests.support.coding_agents import HEADLESS, KEY, shell_use
from tests.support.origins import certificate

pytestmark = pytest.mark.kernel

OWN = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "opencode": "ANTHROPIC_API_KEY",
}
OTHER = "dummy-key-of-the-project-9876543210"


@pytest.mark.parametrize("agent", OWN)
def test_the_model_gets_the_key_and_the_agent_a_placeholder(aw, desk, agent):
    roots, plain = desk.folder / "roots.pem", desk.model.url
    url = desk.model.secure(certificate(roots, ["localhost"]))
    desk.env = {name: text.replace(plain, url) for name, text in desk.env.items() if text != KEY}
    desk.env |= {OWN[agent]: KEY, "GROQ_API_KEY": OTHER, "SSL_CERT_FILE": str(roots)}
    # The URL comes from each agent's settings.
    codex = (desk.home / ".codex/config.toml").read_text()
    desk.write(
        ".codex/config.toml", codex.replace(plain, url).replace("SCRIPTED_PASS", OWN["codex"])
    )
    desk.write(
        ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": desk.env.pop("ANTHROPIC_BASE_URL")}}
    )
    desk.write(".gemini/.env", f"GOOGLE_GEMINI_BASE_URL={desk.env.pop('GOOGLE_GEMINI_BASE_URL')}\n")
    (desk.project / ".env").unlink()  # Gemini CLI loads only the nearest

    read = desk.play(aw, [shell_use(agent, "env", "env")], *HEADLESS[agent])

    assert desk.model.keys == {KEY}
    assert {each["secret"] for each in aw.events(op="http", method="POST")} == {OWN[agent]}
    assert "PATH=" in read["env"] and OWN[agent] not in read["env"]
    assert KEY not in json.dumps(desk.model.requests) and OTHER not in read["env"]
    assert agent == "opencode" or "GROQ_API_KEY=agentwatch-placeholder-" in read["env"]
    assert aw.breaches() == []
