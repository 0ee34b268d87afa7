import pytest

from agentwatch.sandbox.company_proxy import CompanyProxies


@pytest.mark.parametrize(
    ("entry", "host", "is_exempt"),
    [
        ("corp.test", "corp.test", True),
        (".corp.test", "a.corp.test", True),
        ("*.CORP.test", "a.corp.test", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:443", "corp.test", True),
        ("corp.test:80", "corp.test", False),
        ("a.test, 10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]", "::1", True),
        ("*", "any.test", True),
        (",.", "any.test", False),
    ],
)
def test_no_proxy(entry, host, is_exempt):
    company = CompanyProxies({"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": entry})
    assert company.is_exempt(host, 443) == is_exempt


def test_lower_case_comes_first_and_all_proxy_last():
    company = CompanyProxies({"HTTPS_PROXY": "a:1", "https_proxy": "b:2", "ALL_PROXY": "https://c"})
    assert (str(company.of("https")), str(company.of("http"))) == ("b:2", "c:443")


@pytest.mark.parametrize("text", ["socks5://a:1", "http://", "http://a:port", "http://[", "a b"])
def test_what_is_no_http_proxy(text):
    assert CompanyProxies({"HTTP_PROXY": text}).unknown == ["HTTP_PROXY"]
