import pytest

from agentwatch.bridges.mcp import serving
from agentwatch.core.errors import AgentwatchError


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give the server's command"),
        (["https://example.com/mcp"], "with --url"),
        (["--header", "A: b", "--", "true"], "--header needs --url"),
    ],
)
def test_options_that_do_not_fit_together(command, words, cause):
    done = command("mcp", *words)
    assert done.exit_code == 2 and cause in done.output


@pytest.mark.parametrize("url", ["example.com/mcp", "ws://a", "http://", "http://a:99999"])
def test_a_bad_url(url):
    with pytest.raises(AgentwatchError, match="--url takes"):
        serving.connector((), url, ())


def test_a_server_of_the_run_is_on_loopback():
    with pytest.raises(AgentwatchError, match="must be on loopback"):
        serving.connector(("server",), "https://example.com/mcp", ())
