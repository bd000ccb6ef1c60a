import pytest


@pytest.fixture
def page(browser):
    """No test may end in a script error, a breach of the policy, or a request to elsewhere."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    own = ("http://127.0.0.1:", "data:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []
